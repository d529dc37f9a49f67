"""Serve a folder of models with NVIDIA Triton: the library, free of Pulumi and Fabric."""

import sys

from tritonup import _moved

sys.meta_path.insert(0, _moved.Finder())
