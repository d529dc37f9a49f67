"""What travels with an app and starts it. It runs on the app's Python, which may be 3.10."""
