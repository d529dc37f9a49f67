"""A webhook receiver that turns a verified alert into a teardown."""
