"""The real Terraform AWS provider as Pulumi's plugin, in place of the stand-in provider.

Pulumi's own AWS plugin is this provider behind a bridge. `bridge.py` stands in for that bridge.
"""
