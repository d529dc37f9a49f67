"""A GPU that exists only while it is used: what a front door decides, on any cloud."""
