"""Describe what a version of tritonup offers to code, to scripts and to stack files.

    python -I tests/compat/surface.py ROOT [RECORD]

It prints JSON for the code in ROOT. With RECORD, it looks for the names recorded there, wherever
their imports lead. It is a process of its own, so that it can load any version.
"""

import ast
import enum
import importlib
import importlib.machinery
import inspect
import json
import pkgutil
import sys
from pathlib import Path
from unittest.mock import MagicMock

PACKAGES = ("infra", "provisioning", "tritonup", "tritonup_cli")
# Only a Triton server has these. With blanks in their place, the backends' modules still import.
SERVER_ONLY = {
    *("ctranslate2", "onnxruntime", "safetensors", "tokenizers", "torch", "transformers"),
    "triton_python_backend_utils",
}


class Blanks:
    """An importer of modules that have every attribute."""

    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in SERVER_ONLY:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return MagicMock(name=spec.name, __path__=[], __spec__=spec, Module=object)

    def exec_module(self, module):
        pass


def module_names():
    for package in PACKAGES:
        yield package
        found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
        yield from (module.name for module in found if "._" not in module.name)


def public_names(module):
    """What a module defines or lists in `__all__`, and the members of its classes."""
    names = set(getattr(module, "__all__", ()))
    for node in ast.parse(Path(module.__file__).read_bytes()).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            stored = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
            names.update(part.id for part in stored if isinstance(part.ctx, ast.Store))
    for name in sorted(names):
        if not name.startswith("_") and hasattr(module, name):
            yield name
            if inspect.isclass(value := getattr(module, name)):
                yield from (f"{name}.{member}" for member in sorted(members(value)))


def members(cls):
    ours = [base for base in cls.__mro__ if is_ours(base)]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return {name for name in names if not name.startswith(("_", "model_config", "model_post_"))}


def is_ours(value):
    return str(getattr(value, "__module__", "")).partition(".")[0] in PACKAGES


def parameters(value):
    """Such as `(a, b=, *, c=)`, where `=` marks an optional one. None for what is not called."""
    if not (callable(value) and is_ours(value)):
        return None
    if isinstance(value, enum.EnumType):  # Its signature differs between versions of Python.
        return "(value, /)"
    try:
        found = inspect.signature(value).parameters.values()
    except ValueError:  # An exception with the built-in constructor.
        return "(*args)"
    bare = [
        one.replace(annotation=one.empty, default=one.empty if one.default is one.empty else ...)
        for one in found
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=")


def describe_names(module, names):
    described = {}
    for name in names:
        outer, _, member = name.partition(".")
        if not hasattr(module, outer):
            continue
        value = getattr(module, outer)
        if not member:
            described[name] = parameters(value)
        elif hasattr(value, member) or member in members(value):
            described[name] = parameters(getattr(value, member, None))
    return described


def describe_modules(recorded):
    described = {}
    for name in recorded or sorted(module_names()):
        try:
            module = importlib.import_module(name)
        except ImportError as error:  # Such as a script that needs the files shipped beside it.
            print(f"{name}: {error}", file=sys.stderr)
        else:
            names = recorded[name] if recorded else public_names(module)
            described[name] = describe_names(module, names)
    return described


def describe_commands():
    """Each command's flags, and its arguments by position."""
    import typer

    from tritonup_cli.main import build_app

    described = {}
    for name, command in typer.main.get_command(build_app()).commands.items():
        described[name] = words = {}
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        for one in command.params:
            if one in arguments:
                spellings = [f"argument {arguments.index(one) + 1}"]
            else:
                spellings = [*one.opts, *one.secondary_opts]
            many = getattr(one, "multiple", False) or one.nargs == -1
            takes = "nothing" if getattr(one, "is_flag", False) else "values" if many else "a value"
            words |= dict.fromkeys(spellings, f"{need(one.required)}, takes {takes}")
    return described


def describe_settings():
    from tritonup.settings.parse import TARGETS, keys_of

    return {
        target: {
            key: need(field.is_required())
            for key, field in zip(keys_of(settings), settings.model_fields.values(), strict=True)
        }
        for target, settings in TARGETS.items()
    }


def need(required):
    return "required" if required else "optional"


def describe_providers():
    """The paths under which Pulumi pickles the dynamic providers that have been imported."""
    from pulumi.dynamic import ResourceProvider

    def below(cls):
        return {found for child in cls.__subclasses__() for found in (child, *below(child))}

    return sorted(f"{cls.__module__}:{cls.__qualname__}" for cls in below(ResourceProvider))


def main(root, record=None):
    sys.path.insert(0, root)
    sys.meta_path.insert(0, Blanks())
    for package in PACKAGES:
        origin = Path(importlib.import_module(package).__file__)
        assert origin.is_relative_to(root), f"{package} came from {origin}, not from {root}"
    recorded = json.loads(Path(record).read_text())["modules"] if record else None
    surface = {
        "modules": describe_modules(recorded),
        "commands": describe_commands(),
        "settings": describe_settings(),
        "providers": describe_providers(),
    }
    print(json.dumps(surface))


if __name__ == "__main__":
    main(*sys.argv[1:])
