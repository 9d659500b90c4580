global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # List each replica, never a balancer in front of them. The alerts expect this job name.
  - job_name: rhoplan
    authorization:
      credentials_file: /run/secrets/rhoplan_api_key
    static_configs:
      - targets: ["rhoplan:8000"]
