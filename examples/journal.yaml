# A journal on a persistent volume, behind a load balancer. Apply it to a cluster on `local`, then:
#   curl "http://ADDRESS/cgi-bin/add?first"; curl http://ADDRESS/entries
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: journal}
spec:
  selector: {matchLabels: {app: journal}}
  template:
    metadata: {labels: {app: journal}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: journal
          image: localhost/stockman/busybox:builtin
          command:
            - sh
            - -ec
            - |
              mkdir -p /data/cgi-bin
              cat > /data/cgi-bin/add <<'END'
              #!/bin/sh
              echo "$QUERY_STRING" >> /data/entries && sync /data/entries && printf '\r\nstored\n'
              END
              chmod +x /data/cgi-bin/add
              exec httpd -f -p 80 -h /data
          readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: journal}
spec:
  type: LoadBalancer
  selector: {app: journal}
  ports: [{port: 80}]
