"""What `run` prints, and how."""
