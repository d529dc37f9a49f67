# Triton as a process on this computer. `tritonup docs settings` lists every key.
# If there is a `models` list below, the stack serves only those models, so add your own to it.
config:
  tritonup:target: local
  tritonup:openai: true
  tritonup:modelAliases:
    gpt-4o-mini: smollm
  tritonup:models:
    - linear_regression_model
    - sentiment
    - smollm
    - word_count
