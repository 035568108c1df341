#!/usr/bin/env bash
# A chart repository on port 8879, with two versions of `web`, a chart that pries into that file, and
# one that insists on an API.
set -euo pipefail
mkdir -p charts web/templates pry/templates
cat > web/templates/web.yaml <<'END'
apiVersion: apps/v1
kind: Deployment
metadata: {name: "{{ .Release.Name }}"}
spec:
  replicas: 1
  selector: {matchLabels: {app: "{{ .Release.Name }}"}}
  template:
    metadata: {labels: {app: "{{ .Release.Name }}"}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - {name: web, image: "localhost/stockman/busybox:builtin", command: [sleep, "1000"]}
      volumes: [{name: page, configMap: {name: "{{ .Release.Name }}", defaultMode: 0440}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}"}
data:
  page: {{ required "give a greeting" .Values.greeting }} from {{ .Chart.Version }}
  {{- if eq .Chart.Version "1.0.0" }}
  old: dropped later
  {{- end }}
{{- if .Values.leak }}{{ fail (print "the password is " .Values.password) }}{{ end }}
END
for version in 1.0.0 2.0.0; do
  echo "{apiVersion: v2, name: web, version: $version}" > web/Chart.yaml
  helm package web -d charts
done

# Helm follows a schema's references to any file, and quotes that in its error.
echo '{"const": "the-managers-secret"}' > "$1"
echo "{apiVersion: v2, name: pry, version: 1.0.0}" > pry/Chart.yaml
echo 'key: 1' > pry/values.yaml
echo "{\"properties\": {\"key\": {\"\$ref\": \"file://${1// /%20}\"}}}" > pry/values.schema.json
helm package pry -d charts

mkdir -p picky/templates
echo "{apiVersion: v2, name: picky, version: 1.0.0}" > picky/Chart.yaml
cat > picky/templates/all.yaml <<'END'
{{- if not (.Capabilities.APIVersions.Has "policy/v1/PodDisruptionBudget") }}{{ fail "too old" }}{{ end }}
{{- if not (.Capabilities.APIVersions.Has "example.com/v1/Widget") }}{{ fail "install the widgets first" }}{{ end }}
apiVersion: example.com/v1
kind: Widget
metadata: {name: mine}
{{- if .Values.hook }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: only-with-hook}
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate, annotations: {helm.sh/hook: post-install}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: none.test/none}]}}}
{{- end }}
END
helm package picky -d charts
helm repo index charts
setsid busybox httpd -f -p 127.0.0.1:8879 -h charts > /dev/null 2>&1 &
