# Triton as a process on this computer. `tritonup docs settings` lists every key.
config:
  tritonup:target: local
  tritonup:models:
    - linear_regression_model
    - sentiment
    - smollm
