apiVersion: stockman.dev/v1alpha1
kind: Site
metadata: {name: split}
spec:
  provider: local
  zones: [a]
  machineTypes: [{name: only, cpus: 2, memoryMiB: 2048}]
  networks:
    - name: default
      cidr: 10.184.0.0/20
      subnets:
        - {name: near, cidr: 10.184.4.0/24, endpoints: 10.184.4.240/28}
        - {name: far, cidr: 10.184.5.0/24}
---
apiVersion: stockman.dev/v1alpha1
kind: Cluster
metadata: {name: split}
spec:
  site: split
  version: "1.34"
  network: {pods: [10.50.0.0/20], services: [10.51.0.0/24]}
---
apiVersion: stockman.dev/v1alpha1
kind: NodePool
metadata: {name: near}
spec: {machineType: only, subnet: near}
---
apiVersion: stockman.dev/v1alpha1
kind: NodePool
metadata: {name: far}
spec: {machineType: only, subnet: far}
