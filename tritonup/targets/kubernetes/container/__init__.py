"""Scripts that run in a pod, on the image's Python 3.10 or later and its standard library."""
