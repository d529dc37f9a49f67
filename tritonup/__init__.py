"""Serve a folder of models with NVIDIA Triton: the library, free of Pulumi and Fabric."""
