"""Python runs this at its start. It notes from which folder each process takes tritonup's code."""

import json
import os
import sys
from importlib.machinery import PathFinder


class Witness:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in ("infra", "provisioning", "tritonup") and (spec := PathFinder.find_spec(name)):
            with open(os.environ["WITNESS_LOG"], "a") as log:  # noqa: PTH123
                print(json.dumps([" ".join(sys.orig_argv), spec.origin]), file=log)


if "WITNESS_LOG" in os.environ:
    sys.meta_path.insert(0, Witness)
