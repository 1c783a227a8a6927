# Expects the gateway's scrape job to be named a2a-gateway.
groups:
  - name: a2a-gateway
    rules:
      - alert: A2AGatewayDown
        expr: absent(up{job="a2a-gateway"} == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No gateway answers its scrape. Read the last lines of its log.

      - alert: A2AGatewayStoreDown
        expr: a2a_gateway_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its store, so isolated agents answer 503. Check Redis or the volume."

      - alert: A2AGatewayFailingCalls
        expr: |
          sum by (namespace) (rate(a2a_gateway_calls_total{outcome="gateway_failed"}[5m]))
            / sum by (namespace) (rate(a2a_gateway_calls_total{outcome!="refused"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The gateway itself fails over 1% of calls. Look at errors by reason.

      - alert: A2AGatewayAgentFailing
        expr: |
          sum by (namespace, agent) (rate(a2a_gateway_calls_total{outcome="upstream_failed"}[5m]))
            / sum by (namespace, agent) (rate(a2a_gateway_calls_total{outcome!="refused"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of calls to {{ $labels.agent }} fail upstream. The log has each cause.

      - alert: A2AGatewayAgentUnreachable
        expr: max by (namespace, agent) (a2a_gateway_upstream_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No gateway can reach {{ $labels.agent }}. Run a2a-gateway check.

      - alert: A2AGatewayIssuerUnreachable
        expr: min by (namespace, issuer) (a2a_gateway_issuer_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The keys of {{ $labels.issuer }} cannot be fetched, so tokens under a new key will be refused.

      - alert: A2AGatewayReloadFailed
        expr: a2a_gateway_config_last_reload_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new configuration and runs on the old one. The log says why."

      - alert: A2AGatewayRateLimiting
        expr: |
          sum by (namespace, agent) (rate(a2a_gateway_errors_total{reason=~"RATE_LIMITED|UPSTREAM_RATE_LIMITED"}[5m]))
            / sum by (namespace, agent) (rate(a2a_gateway_calls_total[5m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 20% of calls to {{ $labels.agent }} meet a rate limit. The log names the callers.

      - alert: A2AGatewayBusy
        expr: rate(process_cpu_seconds_total{job="a2a-gateway"}[5m]) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses nearly all of the one core that it can. Add replicas."

      - alert: A2AGatewayDroppingLogs
        expr: increase(a2a_gateway_dropped_log_lines_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops log lines, because its output is read too slowly."
