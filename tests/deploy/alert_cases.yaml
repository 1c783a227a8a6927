# For `promtool test rules`. Each series has a sample a minute.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - name: a gateway with a few failures, a flood of refusals and one replica in trouble with an agent
    interval: 1m
    input_series:
      - {series: 'up{job="a2a-gateway", instance="one"}', values: 1+0x30}
      - {series: 'up{job="a2a-gateway", instance="two"}', values: 0+0x30}
      - {series: a2a_gateway_store_up, values: 1+0x30}
      - {series: 'a2a_gateway_calls_total{agent="a", outcome="ok"}', values: 0+1000x30}
      - {series: 'a2a_gateway_calls_total{agent="a", outcome="refused"}', values: 0+9000x30}
      - {series: 'a2a_gateway_calls_total{agent="a", outcome="gateway_failed"}', values: 0+5x30}
      - {series: 'a2a_gateway_calls_total{agent="a", outcome="upstream_failed"}', values: 0+20x30}
      - {series: 'a2a_gateway_errors_total{agent="a", reason="UNAUTHENTICATED"}', values: 0+8000x30}
      - {series: 'a2a_gateway_errors_total{agent="a", reason="RATE_LIMITED"}', values: 0+1000x30}
      - {series: 'a2a_gateway_upstream_up{agent="a", instance="one"}', values: 1+0x30}
      - {series: 'a2a_gateway_upstream_up{agent="a", instance="two"}', values: 0+0x30}
      - {series: 'a2a_gateway_issuer_up{issuer="i"}', values: 1+0x25 0+0x5}
      - {series: a2a_gateway_config_last_reload_ok, values: 1+0x30}
      - {series: 'process_cpu_seconds_total{job="a2a-gateway"}', values: 0+30x30}
      - {series: 'process_cpu_seconds_total{job="other"}', values: 0+60x30}
      - {series: a2a_gateway_dropped_log_lines_total, values: 7+0x30}
      - {series: 'a2a_gateway_quota_used{agent="a", period="day"}', values: 89+0x30}
      - {series: 'a2a_gateway_quota_bound{agent="a", period="day"}', values: 100+0x30}
      - {series: 'a2a_gateway_faults_total{agent="a", fault="hook_refused"}', values: 0+9x30}
      # From long ago, with failed scrapes where the window begins.
      - {series: 'a2a_gateway_faults_total{agent="a", fault="quota"}', values: 3+0x8 stale _x9 3+0x12}
      - {series: 'a2a_gateway_faults_created{agent="a", fault="quota"}', values: 0+0x8 stale _x9 0+0x12}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}

  - name: everything wrong, behind a flood of refusals
    interval: 1m
    input_series:
      - {series: 'up{job="a2a-gateway"}', values: 0+0x30}
      - {series: a2a_gateway_store_up, values: 0+0x30}
      - {series: 'a2a_gateway_calls_total{agent="a", outcome="ok"}', values: 0+100x30}
      - {series: 'a2a_gateway_calls_total{agent="a", outcome="refused"}', values: 0+9000x30}
      - {series: 'a2a_gateway_calls_total{agent="a", outcome="gateway_failed"}', values: 0+5x30}
      - {series: 'a2a_gateway_calls_total{agent="a", outcome="upstream_failed"}', values: 0+20x30}
      - {series: 'a2a_gateway_errors_total{agent="a", reason="RATE_LIMITED"}', values: 0+9000x30}
      - {series: 'a2a_gateway_upstream_up{agent="a"}', values: 0+0x30}
      - {series: 'a2a_gateway_issuer_up{issuer="i"}', values: 0+0x30}
      - {series: a2a_gateway_config_last_reload_ok, values: 0+0x30}
      - {series: 'process_cpu_seconds_total{job="a2a-gateway"}', values: 0+58x30}
      - {series: a2a_gateway_dropped_log_lines_total, values: 0+1x30}
      - {series: 'a2a_gateway_held_back{entry="b"}', values: 1+0x30}
      - {series: 'a2a_gateway_quota_used{agent="a", period="day"}', values: 90+0x30}
      - {series: 'a2a_gateway_quota_bound{agent="a", period="day"}', values: 100+0x30}
    promql_expr_test:
      - expr: count by (alertname, agent) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="A2AGatewayDown"}', value: 1}
          - {labels: '{alertname="A2AGatewayStoreDown"}', value: 1}
          - {labels: '{alertname="A2AGatewayFailingCalls"}', value: 1}
          - {labels: '{alertname="A2AGatewayAgentFailing", agent="a"}', value: 1}
          - {labels: '{alertname="A2AGatewayAgentUnreachable", agent="a"}', value: 1}
          - {labels: '{alertname="A2AGatewayIssuerUnreachable"}', value: 1}
          - {labels: '{alertname="A2AGatewayReloadFailed"}', value: 1}
          - {labels: '{alertname="A2AGatewayRateLimiting", agent="a"}', value: 1}
          - {labels: '{alertname="A2AGatewayBusy"}', value: 1}
          - {labels: '{alertname="A2AGatewayDroppingLogs"}', value: 1}
          - {labels: '{alertname="A2AGatewayHeldBack"}', value: 1}
          - {labels: '{alertname="A2AGatewayQuotaNearlySpent", agent="a"}', value: 1}

  - name: one refusal of each kind, each the first of its series
    interval: 1m
    input_series:
      - {series: 'up{job="a2a-gateway"}', values: 1+0x30}
      - {series: 'a2a_gateway_faults_total{agent="a", fault="quota"}', values: _x20 1+0x30}
      - {series: 'a2a_gateway_faults_created{agent="a", fault="quota"}', values: _x20 1190+0x30}
      - {series: 'a2a_gateway_faults_total{agent="a", fault="denied"}', values: _x20 1+0x30}
      - {series: 'a2a_gateway_faults_created{agent="a", fault="denied"}', values: _x20 1190+0x30}
      - {series: 'a2a_gateway_faults_total{agent="a", fault="sunset"}', values: _x20 1+0x30}
      - {series: 'a2a_gateway_faults_created{agent="a", fault="sunset"}', values: _x20 1190+0x30}
      - {series: 'a2a_gateway_faults_total{agent="a", fault="hook_failed"}', values: _x20 1+0x30}
      - {series: 'a2a_gateway_faults_created{agent="a", fault="hook_failed"}', values: _x20 1190+0x30}
      - {series: 'a2a_gateway_faults_total{agent="a", fault="loop"}', values: _x20 1+0x30}
      - {series: 'a2a_gateway_faults_created{agent="a", fault="loop"}', values: _x20 1190+0x30}
      - {series: 'a2a_gateway_faults_total{agent="a", fault="on_end_missed"}', values: _x20 1+0x30}
      - {series: 'a2a_gateway_faults_created{agent="a", fault="on_end_missed"}', values: _x20 1190+0x30}
      - {series: 'a2a_gateway_faults_total{agent="a", fault="overloaded"}', values: _x20 1+0x30}
      - {series: 'a2a_gateway_faults_created{agent="a", fault="overloaded"}', values: _x20 1190+0x30}
    promql_expr_test:
      - expr: count by (alertname, agent) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="A2AGatewayQuotaRefusing", agent="a"}', value: 1}
          - {labels: '{alertname="A2AGatewayDeniedCaller"}', value: 1}
          - {labels: '{alertname="A2AGatewaySunsetRefusing", agent="a"}', value: 1}
          - {labels: '{alertname="A2AGatewayHookFailing", agent="a"}', value: 1}
          - {labels: '{alertname="A2AGatewayAgentLoop", agent="a"}', value: 1}
          - {labels: '{alertname="A2AGatewayHookMissingCalls", agent="a"}', value: 1}
          - {labels: '{alertname="A2AGatewayShedding"}', value: 1}
      - {expr: 'ALERTS{alertname!="A2AGatewayDown"}', eval_time: 40m, exp_samples: []}

  - name: a burst of failures that is over by the first scrape of its series
    interval: 1m
    input_series:
      - {series: 'a2a_gateway_calls_total{agent="a", outcome="upstream_failed"}', values: _x20 40+0x10}
      - {series: 'a2a_gateway_calls_created{agent="a", outcome="upstream_failed"}', values: _x20 1190+0x10}
      - {series: 'a2a_gateway_errors_total{agent="a", reason="UPSTREAM_RATE_LIMITED"}', values: _x20 40+0x10}
      - {series: 'a2a_gateway_errors_created{agent="a", reason="UPSTREAM_RATE_LIMITED"}', values: _x20 1190+0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{agent="a", alertstate="pending"})
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="A2AGatewayAgentFailing"}', value: 1}
          - {labels: '{alertname="A2AGatewayRateLimiting"}', value: 1}

  - name: a webhook that stays down until its notification is given up
    interval: 1m
    input_series:
      - {series: a2a_gateway_push_oldest_waiting_seconds, values: 0+60x70 0+0x30}
      - {series: 'a2a_gateway_push_dropped_total{reason="expired"}', values: 0+0x70 1+0x30}
      - {series: 'a2a_gateway_push_dropped_total{reason="collapsed"}', values: 0+1x100}
    promql_expr_test:
      - {expr: 'ALERTS{alertname!="A2AGatewayDown"}', eval_time: 50m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertname!="A2AGatewayDown"})
        eval_time: 65m
        exp_samples: [{labels: '{alertname="A2AGatewayPushBacklog"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertname!="A2AGatewayDown"})
        eval_time: 75m
        exp_samples: [{labels: '{alertname="A2AGatewayPushGivenUp"}', value: 1}]
      - {expr: 'ALERTS{alertname!="A2AGatewayDown"}', eval_time: 95m, exp_samples: []}
