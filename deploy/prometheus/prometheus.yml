global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # One job for each installation: the rules and the dashboard take a job's targets for replicas of each other.
  - job_name: rowmill
    static_configs:
      - targets: ["serve:9464"]
