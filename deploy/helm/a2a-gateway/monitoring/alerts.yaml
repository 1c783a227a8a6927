# Expects the gateway's scrape job to be named a2a-gateway.
groups:
  - name: a2a-gateway
    rules:
      # A new series starts at 1, which `increase` cannot see. So one that began within the window counts in full.
      - record: agent:a2a_gateway_calls:increase5m
        expr: |
          sum by (namespace, agent, outcome) (
            (a2a_gateway_calls_total and a2a_gateway_calls_created > time() - 300)
              or increase(a2a_gateway_calls_total[5m]))

      - record: agent:a2a_gateway_errors:increase5m
        expr: |
          sum by (namespace, agent, reason) (
            (a2a_gateway_errors_total and a2a_gateway_errors_created > time() - 300)
              or increase(a2a_gateway_errors_total[5m]))

      - record: agent:a2a_gateway_faults:increase15m
        expr: |
          sum by (namespace, agent, fault) (
            (a2a_gateway_faults_total and a2a_gateway_faults_created > time() - 900)
              or increase(a2a_gateway_faults_total[15m]))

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
          sum by (namespace) (agent:a2a_gateway_calls:increase5m{outcome="gateway_failed"})
            / sum by (namespace) (agent:a2a_gateway_calls:increase5m{outcome!="refused"}) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The gateway itself fails over 1% of calls. Look at errors by reason.

      - alert: A2AGatewayAgentFailing
        expr: |
          sum by (namespace, agent) (agent:a2a_gateway_calls:increase5m{outcome="upstream_failed"})
            / sum by (namespace, agent) (agent:a2a_gateway_calls:increase5m{outcome!="refused"}) > 0.05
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
          sum by (namespace, agent) (agent:a2a_gateway_errors:increase5m{reason=~"RATE_LIMITED|UPSTREAM_RATE_LIMITED"})
            / sum by (namespace, agent) (agent:a2a_gateway_calls:increase5m) > 0.2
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

      - alert: A2AGatewayShedding
        expr: sum by (namespace, fault) (agent:a2a_gateway_faults:increase15m{fault=~"overloaded|no_descriptors"}) > 0
        labels: {severity: warning}
        annotations:
          summary: Calls are turned away as {{ $labels.fault }}. Add replicas, or raise the bound that the log names.

      - alert: A2AGatewayHeldBack
        expr: max by (namespace, entry) (a2a_gateway_held_back) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A change to {{ $labels.entry }} in agents_dir was refused. The log says why.

      - alert: A2AGatewayQuotaNearlySpent
        expr: max by (namespace, agent, period) (a2a_gateway_quota_used / a2a_gateway_quota_bound) >= 0.9
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} has used 90% of its quota for the {{ $labels.period }}."

      - alert: A2AGatewayQuotaRefusing
        expr: sum by (namespace, agent) (agent:a2a_gateway_faults:increase15m{fault="quota"}) > 0
        labels: {severity: warning}
        annotations:
          summary: Sends to {{ $labels.agent }} meet a quota. The log names the callers.

      - alert: A2AGatewayDeniedCaller
        expr: sum by (namespace) (agent:a2a_gateway_faults:increase15m{fault="denied"}) > 0
        labels: {severity: info}
        annotations:
          summary: A caller or client in auth.deny still calls. The log names it.

      - alert: A2AGatewaySunsetRefusing
        expr: sum by (namespace, agent) (agent:a2a_gateway_faults:increase15m{fault="sunset"}) > 0
        labels: {severity: warning}
        annotations:
          summary: Callers of {{ $labels.agent }} send in a dialect past its sunset. The log names them.

      - alert: A2AGatewayAgentLoop
        expr: sum by (namespace, agent) (agent:a2a_gateway_faults:increase15m{fault="loop"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A chain of calls reached limits.hops at {{ $labels.agent }}, probably a loop. Search the log for its trace_id.

      - alert: A2AGatewayHookMissingCalls
        expr: sum by (namespace, agent) (agent:a2a_gateway_faults:increase15m{fault="on_end_missed"}) > 0
        labels: {severity: critical}
        annotations:
          summary: An on_end hook of {{ $labels.agent }} misses calls, so its records have gaps. The log names each call.

      - alert: A2AGatewayHookFailing
        expr: sum by (namespace, agent) (agent:a2a_gateway_faults:increase15m{fault="hook_failed"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A hook of {{ $labels.agent }} fails or overruns, which refuses the call. The log has the cause.

      - alert: A2AGatewayPushBacklog
        expr: max by (namespace) (a2a_gateway_push_oldest_waiting_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A webhook has accepted nothing for an hour. The log's PushDelivery lines name its caller and the cause.

      - alert: A2AGatewayPushGivenUp
        expr: sum by (namespace, reason) (increase(a2a_gateway_push_dropped_total{reason=~"expired|task_lost"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A webhook may never hear of its task's outcome ({{ $labels.reason }}). The log names its caller.
