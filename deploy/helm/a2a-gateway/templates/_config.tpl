{{/* The gateway's configuration file. */}}
{{- define "gateway.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- if .Values.agentConfigMaps -}}
{{- if $config.agents_dir -}}
{{- fail "agentConfigMaps sets config.agents_dir; remove one of them" -}}
{{- end -}}
{{- $_ := set $config "agents_dir" "/etc/a2a-gateway-agents" -}}
{{- end -}}
{{- if not (and $config.auth (or $config.agents $config.agents_dir)) -}}
{{- fail "set config.auth and config.agents (or agentConfigMaps); deploy/helm/examples has values to start from" -}}
{{- end -}}
{{- $admin := $config.admin | default dict -}}
{{- if or $config.listen $admin.listen $config.state_dir -}}
{{- fail "the chart sets config.listen, config.admin.listen and config.state_dir; remove them" -}}
{{- end -}}
{{- $_ := set $config "listen" "0.0.0.0:8080" -}}
{{- $_ := set $config "admin" (set $admin "listen" "0.0.0.0:9090") -}}
{{- if not $config.redis -}}
{{- $_ := set $config "state_dir" "/var/lib/a2a-gateway" -}}
{{- end -}}
{{- if include "gateway.makesStoreKey" . -}}
{{- $_ := set $config "store_key" (dict "file" "/etc/a2a-gateway-store-key/key") -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/*
"true" if the chart supplies `store_key`. With SQLite, the gateway generates one on its volume.
Without a cluster to read, as in `helm template`, each render would replace the key, so the chart supplies none. Only
then does the lookup give nothing: a cluster answers with a list, even for a namespace that does not exist yet.
*/}}
{{- define "gateway.makesStoreKey" -}}
{{- if and .Values.config.redis (not .Values.config.store_key) -}}
{{- if lookup "v1" "ConfigMap" .Release.Namespace "" -}}true{{- end -}}
{{- end -}}
{{- end -}}

{{/* The port of `config.grpc.listen`, or nothing. */}}
{{- define "gateway.grpcPort" -}}
{{- with .Values.config.grpc -}}
{{- $listen := toString .listen -}}
{{- if not (regexMatch `^(0\.0\.0\.0|\[::\]):[1-9][0-9]{0,4}$` $listen) -}}
{{- fail "write config.grpc.listen out, on an address that callers can reach, such as 0.0.0.0:50051" -}}
{{- end -}}
{{- $port := splitList ":" $listen | last -}}
{{- if has $port (list "8080" "9090" (toString $.Values.service.port)) -}}
{{- fail "config.grpc.listen needs a port of its own: not 8080, 9090 or service.port" -}}
{{- end -}}
{{- $port -}}
{{- end -}}
{{- end -}}
