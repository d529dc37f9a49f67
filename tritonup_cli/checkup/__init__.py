"""The checks of `tritonup doctor` that every target shares."""
