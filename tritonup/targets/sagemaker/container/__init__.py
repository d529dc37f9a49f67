"""Files that travel in an archive and run in the container, where tritonup is not installed."""
