"""What `cost`, `extend`, `reap` and `alerts` share."""
