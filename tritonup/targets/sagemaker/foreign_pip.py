"""Run pip as on the image's Linux: `foreign_pip.py PYTHON_VERSION PIP_ARGUMENTS…`.

pip's `--platform` chooses wheels, but it judges markers such as `sys_platform == "linux"` by the
computer that it runs on. On a Mac that would leave out the CUDA libraries of torch.
"""

import runpy
import sys

from pip._vendor.packaging import markers

if __name__ == "__main__":
    version = sys.argv.pop(1)
    image = {
        **markers.default_environment(),
        "implementation_name": "cpython",
        "implementation_version": f"{version}.3",
        "os_name": "posix",
        "platform_machine": "x86_64",
        "platform_python_implementation": "CPython",
        "platform_system": "Linux",
        "python_full_version": f"{version}.3",
        "python_version": version,
        "sys_platform": "linux",
    }
    vars(markers)["default_environment"] = image.copy
    runpy.run_module("pip", run_name="__main__")
