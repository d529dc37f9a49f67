# A SageMaker endpoint with one T4 GPU.
# `tritonup docs sagemaker` is the guide, and `tritonup docs settings` lists every key.
# If there is a `models` list below, the stack serves only those models, so add your own to it.
config:
  tritonup:target: sagemaker
  tritonup:region: us-east-1
  tritonup:instanceType: ml.g4dn.xlarge
  tritonup:models:
    - linear_regression_model
  # The endpoint is deleted before it costs more, or after this long without an inference.
  tritonup:budgetUsd: 14
  tritonup:idleTimeout: 1h
  # All of this stack's endpoints together cost no more than this in a calendar month.
  tritonup:monthlyBudgetUsd: 100
