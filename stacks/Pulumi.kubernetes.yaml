# Two pods with a GPU each, in a cluster that you already have. No cost guard covers it.
# See docs/kubernetes.md; every key is in docs/settings.md. Name the storage first:
# `bucket`, `storageKeyId`, the secret `storageSecret`, and `storageUrl` unless it is AWS.
config:
  tritonup:target: kubernetes
  tritonup:replicas: 2
  tritonup:models:
    - linear_regression_model
    - sentiment
    - smollm
