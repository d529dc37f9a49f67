"""The parts of `tritonup infer`."""
