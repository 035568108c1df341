# An aggregated API made of the machine's own openssl. It accepts only the front proxy's certificate.
apiVersion: v1
kind: Pod
metadata: {name: api, namespace: kube-system, labels: {app: api}}
spec:
  nodeSelector: {stockman.dev/pool: far}
  containers:
    - name: api
      image: localhost/stockman/busybox:builtin
      command:
        - /bin/sh
        - -ec
        - |
          mkdir -p /tmp/apis/example.test && cd /tmp
          echo '{"kind": "APIResourceList", "groupVersion": "example.test/v1", "resources": []}' > apis/example.test/v1
          openssl="/usr/bin/openssl"
          $openssl req -config /dev/null -x509 -newkey rsa:2048 -nodes -subj /CN=api -keyout key -out crt
          exec $openssl s_server -WWW -accept 8443 -key key -cert crt \
            -Verify 1 -verify_return_error -CAfile /front-proxy/requestheader-client-ca-file
      readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 1}
      volumeMounts:
        - {name: front-proxy, mountPath: /front-proxy}
        - {name: usr, mountPath: /usr}
        - {name: lib, mountPath: /lib}
        - {name: lib64, mountPath: /lib64}
  volumes:
    - {name: front-proxy, configMap: {name: extension-apiserver-authentication}}
    - {name: usr, hostPath: {path: /usr}}
    - {name: lib, hostPath: {path: /lib}}
    - {name: lib64, hostPath: {path: /lib64}}
---
apiVersion: v1
kind: Service
metadata: {name: api, namespace: kube-system}
spec: {selector: {app: api}, ports: [{port: 443, targetPort: 8443}]}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.example.test}
spec:
  group: example.test
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {name: api, namespace: kube-system}
