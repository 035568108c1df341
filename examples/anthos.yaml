# The flat Anthos document. A plain name makes a cluster on the Site `local`.
name: flat
description: Two small workers
onPremVersion: 1.34.3-gke.1
controlPlaneNode: {cpus: 2, memory: 4096, replicas: 1}
networkConfig:
  podAddressCidrBlocks: [192.168.0.0/16]
  serviceAddressCidrBlocks: [10.96.0.0/20]
nodePools:
  - {name: workers, displayName: Workers, cpus: 1, memoryMb: 1536, replicas: 2, imageType: ubuntu_containerd}
