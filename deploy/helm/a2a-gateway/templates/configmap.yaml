{{- $config := deepCopy .Values.config }}
{{- if not (and $config.auth $config.agents) }}
{{- fail "set config.auth and config.agents; deploy/helm/examples has values to start from" }}
{{- end }}
{{- $admin := $config.admin | default dict }}
{{- if or $config.listen $admin.listen $config.state_dir }}
{{- fail "the chart sets config.listen, config.admin.listen and config.state_dir; remove them" }}
{{- end }}
{{- $_ := set $config "listen" "0.0.0.0:8080" }}
{{- $_ := set $config "admin" (set $admin "listen" "0.0.0.0:9090") }}
{{- if not $config.redis }}
{{- $_ := set $config "state_dir" "/var/lib/a2a-gateway" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gateway.name" . }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- toYaml $config | nindent 4 }}
