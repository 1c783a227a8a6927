{{- if .Values.ingress.enabled }}
{{- $host := include "gateway.public" (list . "hostname") }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "gateway.name" . }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- with .Values.ingress.tlsSecretName }}
  tls:
    - {hosts: [{{ $host | quote }}], secretName: {{ . | quote }}}
  {{- end }}
  rules:
    - host: {{ $host | quote }}
      http:
        paths:
          {{- range include "gateway.paths" . | splitList " " }}
          - path: {{ . | quote }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "gateway.name" $ }}
                port: {number: {{ $.Values.service.port }}}
          {{- end }}
{{- end }}
