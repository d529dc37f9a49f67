name: tritonup
description: Models served by NVIDIA Triton
runtime:
  name: python
  options:
    virtualenv: .venv
stackConfigDir: stacks
options:
  # Without this, `pulumi up` would not notice a server that died or was torn down.
  refresh: always
