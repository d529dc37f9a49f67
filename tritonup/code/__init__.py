"""Read the Python code of a model or an app, without running it."""
