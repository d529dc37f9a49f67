# A DigitalOcean GPU droplet.
# `tritonup docs digitalocean` is the guide, and `tritonup docs settings` lists every key.
# It also needs two secrets: `guardToken`, and `env.HF_TOKEN` for Llama.
# If there is a `models` list below, the stack serves only those models, so add your own to it.
config:
  tritonup:target: digitalocean
  tritonup:size: gpu-4000adax1-20gb
  tritonup:region: tor1
  tritonup:openai: true
  tritonup:modelAliases:
    gpt-4o-mini: llama-3.2
  tritonup:models:
    - linear_regression_model
    - llama-3.2
    - sentiment
  tritonup:budgetUsd: 14
  tritonup:monthlyBudgetUsd: 100
  tritonup:idleTimeout: 1h
