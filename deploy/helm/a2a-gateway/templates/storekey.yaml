{{- if include "gateway.makesStoreKey" . }}
{{- $name := printf "%s-store-key" (include "gateway.name" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep  # what it has sealed stays in Redis after an uninstall
data:
  {{- /* An upgrade keeps the key that the cluster has. */}}
  key: {{ dig "data" "key" (randAlphaNum 43 | b64enc) (lookup "v1" "Secret" .Release.Namespace $name) | quote }}
{{- end }}
