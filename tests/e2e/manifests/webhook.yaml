apiVersion: v1
kind: Pod
metadata: {name: hook, labels: {app: hook}}
spec:
  nodeSelector: {stockman.dev/pool: far}
  containers:
    - name: hook
      image: localhost/stockman/busybox:builtin
      command: [/usr/bin/bash, /script/webhook.sh]
      volumeMounts:
        - {name: tls, mountPath: /tls}
        - {name: script, mountPath: /script}
        - {name: usr, mountPath: /usr}
        - {name: lib, mountPath: /lib}
        - {name: lib64, mountPath: /lib64}
  volumes:
    - {name: tls, secret: {secretName: hook}}
    - {name: script, configMap: {name: hook}}
    - {name: usr, hostPath: {path: /usr}}
    - {name: lib, hostPath: {path: /lib}}
    - {name: lib64, hostPath: {path: /lib64}}
---
apiVersion: v1
kind: Service
metadata: {name: hook}
spec: {selector: {app: hook}, ports: [{port: 443, targetPort: 8443}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hook}
webhooks:
  - name: hook.example.test
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {name: hook, namespace: default}, caBundle: CA_BUNDLE}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [resourcequotas]}]
