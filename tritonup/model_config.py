"""Triton's messages for `config.pbtxt`, without the client and NumPy that their package imports."""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

_PACKAGE = "tritonclient.grpc"
_NAME = f"{_PACKAGE}.model_config_pb2"


def _load() -> Any:
    """Under its own name, where the package finds it later."""
    if _NAME not in sys.modules:
        package: Any = find_spec(_PACKAGE)
        spec: Any = PathFinder.find_spec(_NAME, package.submodule_search_locations)
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules.setdefault(_NAME, module)
    return sys.modules[_NAME]


model_config_pb2 = _load()
