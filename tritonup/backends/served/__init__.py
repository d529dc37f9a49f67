"""Code that runs inside Triton: Python 3.10 or later, NumPy 1 or 2, relative imports only."""
