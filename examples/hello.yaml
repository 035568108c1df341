# A web server on the built-in BusyBox image. Apply it to a cluster with kubectl.
apiVersion: apps/v1
kind: Deployment
metadata: {name: hello}
spec:
  replicas: 2
  selector: {matchLabels: {app: hello}}
  template:
    metadata: {labels: {app: hello}}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: hello}}
      containers:
        - name: hello
          image: localhost/stockman/busybox:builtin
          command:
            - sh
            - -c
            - |
              echo "hello from $HOSTNAME on $NODE" | tee /tmp/index.html
              # Keep answering until every node has dropped this pod from the Service.
              trap 'sleep 2; exit' TERM
              httpd -f -p 80 -h /tmp &
              wait
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports: [{containerPort: 80}]
          readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: hello}
spec:
  selector: {app: hello}
  ports: [{port: 80}]
