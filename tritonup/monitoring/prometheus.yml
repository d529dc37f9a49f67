# Written by `tritonup monitor`, which replaces it. Paths are relative to this file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# The rules and the dashboard find a deployment by the labels `stack` and `tritonup`.
scrape_configs:
