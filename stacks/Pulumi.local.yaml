# Triton as a process on this computer. Every key is in docs/settings.md.
config:
  tritonup:target: local
  tritonup:models:
    - linear_regression_model
    - sentiment
    - smollm
