# Triton on a machine that you already have.
# `tritonup docs ssh` is the guide, and `tritonup docs settings` lists every key.
# Name the machine first: pulumi config set host gpu.example.com --stack ssh
# If there is a `models` list below, the stack serves only those models, so add your own to it.
config:
  tritonup:target: ssh
  tritonup:openai: true
  tritonup:modelAliases:
    gpt-4o-mini: smollm
  tritonup:models:
    - linear_regression_model
    - sentiment
    - smollm
