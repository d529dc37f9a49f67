# Triton on a machine that you already have. See docs/ssh.md; every key is in docs/settings.md.
# Name the machine first: pulumi config set host gpu.example.com --stack ssh
config:
  tritonup:target: ssh
  tritonup:models:
    - linear_regression_model
    - sentiment
    - smollm
