"""Go from one release to the next on a running Triton, without dropping a request."""
