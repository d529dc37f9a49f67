"""Bring a host to serve a release, over SSH: observe, plan, apply."""
