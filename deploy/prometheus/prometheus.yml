rule_files: [rules.yml]

scrape_configs:
  # Every web process reports the whole installation, so scrape one address.
  - job_name: lojaviva
    scrape_interval: 30s
    scheme: https
    authorization:
      credentials_file: /etc/prometheus/lojaviva-token  # holds LOJAVIVA_METRICS_TOKEN
    static_configs:
      - targets: [lojaviva.example.com]
