# Two pods with a GPU each, in a cluster that you already have. No cost guard covers it.
# `tritonup docs kubernetes` is the guide, and `tritonup docs settings` lists every key.
# Name the storage first: `bucket`, `storageKeyId`, the secret `storageSecret`, and
# `storageUrl` unless it is AWS.
# If there is a `models` list below, the stack serves only those models, so add your own to it.
config:
  tritonup:target: kubernetes
  tritonup:replicas: 2
  tritonup:openai: true
  tritonup:modelAliases:
    gpt-4o-mini: smollm
  tritonup:models:
    - linear_regression_model
    - sentiment
    - smollm
