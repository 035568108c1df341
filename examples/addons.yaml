# A CNI, a cloud controller and a CSI driver, for a cluster on an OpenStack Site named `cloud`.
# Choose the charts' versions to suit your Kubernetes, and fill in the Secret.
apiVersion: stockman.dev/v1alpha1
kind: Cluster
metadata: {name: shop}
spec:
  site: cloud
  version: "1.34"
  network: {builtIn: false}
  addons:
    - name: cilium
      chart: {repository: "https://helm.cilium.io", name: cilium, version: 1.18.2}
      values: {ipam: {mode: kubernetes}}
    - name: cloud-controller
      after: [cilium]
      chart:
        repository: https://kubernetes.github.io/cloud-provider-openstack
        name: openstack-cloud-controller-manager
        version: 2.34.1
      # It runs on a worker, since control-plane machines are no Nodes. Stockman looks after the Nodes.
      values: {nodeSelector: null, enabledControllers: [service]}
      valuesSecret: cloud-values
    - name: cinder
      after: [cloud-controller]
      chart:
        repository: https://kubernetes.github.io/cloud-provider-openstack
        name: openstack-cinder-csi
        version: 2.34.1
      values: {secret: {enabled: true, hostMount: false, name: cloud-config}}
---
apiVersion: v1
kind: Secret
metadata: {name: cloud-values}
stringData:
  values.yaml: |
    cloudConfig:
      global:
        auth-url: https://keystone.example.com/v3
        application-credential-id: ID
        application-credential-secret: SECRET
