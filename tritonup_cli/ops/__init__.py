"""What `status`, `logs`, `tunnel` and `doctor` need of a stack."""
