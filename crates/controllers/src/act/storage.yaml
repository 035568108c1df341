---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: "$DRIVER"}
spec: {attachRequired: false, fsGroupPolicy: File}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: "$DRIVER"
