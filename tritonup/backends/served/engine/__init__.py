"""The `tritonup` backend: one engine for the models that `tritonup add` writes."""
