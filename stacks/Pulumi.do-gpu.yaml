# A DigitalOcean GPU droplet. The guide is docs/digitalocean.md, and every key is in docs/settings.md.
# It also needs two secrets: `guardToken`, and `env.HF_TOKEN` for Llama.
config:
  tritonup:target: digitalocean
  tritonup:size: gpu-4000adax1-20gb
  tritonup:region: tor1
  tritonup:models:
    - linear_regression_model
    - llama-3.2
    - sentiment
  tritonup:budgetUsd: 14
  tritonup:idleTimeout: 1h
