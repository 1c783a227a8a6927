{{- if .Values.httpRoute.enabled }}
{{- if not .Values.httpRoute.parentRefs }}
{{- fail "set httpRoute.parentRefs to the Gateway that the route belongs to, such as [{name: public}]" }}
{{- end }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ include "gateway.name" . }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
spec:
  parentRefs: {{- toYaml .Values.httpRoute.parentRefs | nindent 4 }}
  hostnames: [{{ include "gateway.public" (list . "hostname") | quote }}]
  rules:
    - matches:
        {{- range include "gateway.paths" . | splitList " " }}
        - path: {type: PathPrefix, value: {{ . | quote }}}
        {{- end }}
      # No limit: it would span a whole stream, and Envoy's default is 15 seconds. The gateway bounds each wait itself.
      timeouts: {request: 0s}
      backendRefs:
        - {name: {{ include "gateway.name" . }}, port: {{ .Values.service.port }}}
{{- end }}
