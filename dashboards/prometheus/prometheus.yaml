# For the demo, whose phases last seconds. 15s is often enough in production.
global:
  scrape_interval: 2s
  evaluation_interval: 10s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: corelane
    static_configs:
      - targets: ["corelane:9901"]
