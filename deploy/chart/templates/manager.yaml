apiVersion: v1
kind: ConfigMap
metadata: {name: stockman-kubeconfig}
data:
  kubeconfig: |
    current-context: own
    contexts: [{name: own, context: {cluster: own, user: own}}]
    clusters:
      - name: own
        cluster:
          server: https://kubernetes.default.svc
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users: [{name: own, user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: stockman}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app.kubernetes.io/name: stockman}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stockman}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: stockman
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: stockman}}
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: manager
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args:
            - serve
            - --kubeconfig=/etc/stockman/kubeconfig
            - --pod=$(POD)
            - --port=8444
            - --metrics-listen=0.0.0.0:9464
            - --log-format=json
            {{- if .Values.tenants.enabled }}
            - --listen=0.0.0.0:8445
            {{- if .Values.tenants.tlsSecret }}
            - --tls-cert=/etc/stockman-tls/tls.crt
            - --tls-key=/etc/stockman-tls/tls.key
            {{- end }}
            {{- end }}
            {{- with .Values.operators.host }}
            - --remote-listen=0.0.0.0:6444
            - {{ printf "--remote-url=https://%s:6444" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports: [{name: metrics, containerPort: 9464}]
          readinessProbe: {httpGet: {port: metrics, path: /readyz}, periodSeconds: 2}
          livenessProbe: {httpGet: {port: metrics, path: /healthz}, timeoutSeconds: 5, failureThreshold: 6}
          resources: {{ toJson .Values.resources }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            # Not the folder, in which the file's real path changes.
            - {name: kubeconfig, mountPath: /etc/stockman/kubeconfig, subPath: kubeconfig}
            - {name: home, mountPath: /var/lib/stockman}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tenants.tlsSecret }}
            - {name: tls, mountPath: /etc/stockman-tls}
            {{- end }}
      volumes:
        - {name: kubeconfig, configMap: {name: stockman-kubeconfig}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.tenants.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {name: stockman, annotations: {{ toJson .Values.service.annotations }}}
spec:
  type: {{ .Values.service.type }}
  selector: {app.kubernetes.io/name: stockman, stockman.dev/leader: "true"}
  ports:
    - {name: agents, port: {{ .Values.service.agentsPort }}}
    {{- if .Values.tenants.enabled }}
    - {name: tenants, port: 443, targetPort: 8445}
    {{- end }}
    {{- if .Values.operators.host }}
    - {name: operators, port: 6444}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: stockman}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: stockman}}
