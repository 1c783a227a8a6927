global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: a2a-gateway
    static_configs:
      - targets: [gateway:9090]
