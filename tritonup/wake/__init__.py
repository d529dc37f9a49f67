"""A GPU that exists only while it is used: what a front door decides, on any cloud."""

OUTPUT = "wakeOnRequest"
"""True in the outputs of a stack that has a front door."""
