"""A stand-in Pulumi provider plugin, driven by a table of resource types.

The engine prefers an executable `pulumi-resource-<name>` on PATH to a download, so the real SDK
classes and the real engine run unchanged. Property names are camelCase, as on the wire. The
functions in the table see plain values: the engine takes secrets off, and puts them back on the
outputs that are named like a secret input.
"""

import importlib
import importlib.util
import json
import os
import secrets
import shlex
import sys
import threading
import time
import types
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
SIGNATURE = "4dabf18193072939515e22adb298388d"  # The key that marks secrets, assets and archives.
SECRET = "1b47061264138c4ac30d75fd1eb44270"
CHECKOUT = Path(__file__).resolve().parents[2]


class Refused(Exception):
    """A failure that the provider shows to the user."""


class Incomplete(Refused):
    """A create that failed after the resource came to exist, so the engine records it."""

    def __init__(self, reason, identifier):
        super().__init__(reason)
        self.identifier = identifier

    def status(self, messages, request):
        """The failure as gRPC's `grpc-status-details-bin`."""
        status = importlib.import_module(f"{messages.__package__}.status_pb2").Status
        inputs = {"properties": request.properties, "inputs": request.properties}
        detail = messages.ErrorResourceInitFailed(id=self.identifier, reasons=[str(self)], **inputs)
        unknown = status(code=2, message=str(self))
        unknown.details.add().Pack(detail)
        return unknown.SerializeToString()


@dataclass(frozen=True, kw_only=True)
class Resource:
    """One resource type. `client` below is what `Provider.connect` returned."""

    inputs: Collection[str]
    create: Callable  # (client, inputs) -> (id, outputs); outputs are laid over the inputs
    read: Callable  # (client, id, state) -> what to lay over the state, or None if it is gone
    delete: Callable  # (client, id, state)
    update: Callable | None = None  # (client, id, state, inputs) -> outputs; None: always replace
    outputs: Collection[str] = ()  # Set by the cloud, so unknown in the preview of a create.
    required: Collection[str] = ()
    replace_on: Collection[str] = ()
    unordered: Collection[str] = ()  # Lists that are compared as sets.
    defaults: Mapping[str, object] = field(default_factory=dict)
    auto_name: str | None = None  # The property that defaults to "<resource name>-<7 hex>".
    validate: Callable | None = None  # (known inputs) -> {property: reason}


@dataclass(frozen=True, kw_only=True)
class Provider:
    version: str
    connect: Callable  # (configuration, without the "<name>:" prefix) -> client
    resources: Mapping[str, Resource]  # By type token.
    invokes: Mapping[str, Callable] = field(default_factory=dict)  # (client, args) -> result
    calls: type | None = None  # A subclass of `Calls`, for a provider that no such table describes.


def install(bin_dir: Path, name: str, module: str) -> Path:
    """Write `pulumi-resource-<name>`, which serves the `PROVIDER` of an importable module."""
    code = (
        f"import gc, sys; gc.disable(); sys.path.insert(0, {str(CHECKOUT)!r}); "
        f"from tests.rig.plugin import serve; from {module} import PROVIDER; serve(PROVIDER)"
    )
    bin_dir.mkdir(parents=True, exist_ok=True)
    path = bin_dir / f"pulumi-resource-{name}"
    path.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, '-P', '-c', code])}\n")
    path.chmod(0o755)
    return path


def plain(value):
    """Drop secret wrappers and nulls, and turn the wire's whole floats back into integers."""
    if isinstance(value, dict):
        if value.get(SIGNATURE) == SECRET:
            return plain(value.get("value"))
        return {k: plain(v) for k, v in value.items() if v is not None and k != "__defaults"}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _comparable(value, unordered):
    if isinstance(value, dict):
        if SIGNATURE in value:
            return value.get("hash", value)
        pairs = ((key, _comparable(item, unordered)) for key, item in value.items())
        return {key: item for key, item in pairs if item is not None} or None
    if isinstance(value, list):
        items = [_comparable(item, unordered) for item in value]
        if unordered:
            items.sort(key=lambda item: json.dumps(item, sort_keys=True))
        return items or None
    return value


def _same(kind, key, one, other):
    unordered = key in kind.unordered
    return _comparable(one, unordered) == _comparable(other, unordered)


def _protos():
    """The SDK's generated modules, loaded without the rest of the SDK, to start sooner."""
    package = types.ModuleType("_pulumi_proto")
    package.__path__ = [
        str(Path(importlib.util.find_spec("pulumi").origin).parent / "runtime/proto")
    ]
    sys.modules[package.__name__] = package
    names = ("provider_pb2", "provider_pb2_grpc", "plugin_pb2")
    return [importlib.import_module(f"{package.__name__}.{name}") for name in names]


class Calls:
    """The provider protocol. Each method returns the fields of its response."""

    def __init__(self, provider):
        self.provider = provider
        self.client = None

    def _kind(self, request):
        token = request["urn"].split("::")[2].rsplit("$", 1)[-1]
        if token not in self.provider.resources:
            raise Refused(f"the stand-in provider does not know the resource type {token}")
        return self.provider.resources[token]

    def GetPluginInfo(self, request):
        return {"version": self.provider.version}

    def CheckConfig(self, request):
        return {"inputs": request.get("news", {})}

    def DiffConfig(self, request):
        return {}

    def Configure(self, request):
        self.client = self.provider.connect(request.get("args", {}))
        return {"supportsPreview": True}

    def Invoke(self, request):
        if request["tok"] not in self.provider.invokes:
            raise Refused(f"the stand-in provider does not know the function {request['tok']}")
        result = self.provider.invokes[request["tok"]](self.client, request.get("args", {}))
        return {"return": result}

    def Check(self, request):
        kind = self._kind(request)
        news = {**kind.defaults, **request.get("news", {})}
        if kind.auto_name and kind.auto_name not in news:
            fresh = f"{request['urn'].split('::', 3)[3]}-{secrets.token_hex(4)[:7]}"
            news[kind.auto_name] = request.get("olds", {}).get(kind.auto_name, fresh)
        failures = {key: "unknown property" for key in news if key not in kind.inputs}
        failures |= {key: "missing required property" for key in kind.required if key not in news}
        if kind.validate and not failures:
            failures = kind.validate(
                {k: v for k, v in news.items() if UNKNOWN not in json.dumps(v)}
            )
        return {
            "inputs": news,
            "failures": [
                {"property": k, "reason": f"{k}: {v}"} for k, v in (failures or {}).items()
            ],
        }

    def Diff(self, request):
        """Compare with the state, as bridged providers do, so that drift is undone."""
        kind, state, news = self._kind(request), request.get("olds", {}), request.get("news", {})
        stated = news.keys() | request.get("oldInputs", {}).keys()
        changed = [
            key
            for key in kind.inputs
            if key not in request.get("ignoreChanges", ())
            and (key in news or key not in kind.outputs)
            and (key in stated or key in state)
            and not _same(kind, key, state.get(key), news.get(key))
        ]
        replaces = [key for key in changed if key in kind.replace_on or kind.update is None]
        # Two resources cannot share a name that the user chose, so the old one goes first.
        name, urn_name = news.get(kind.auto_name), request["urn"].split("::", 3)[3]
        generated = str(name).startswith(f"{urn_name}-") and len(name) == len(urn_name) + 8
        return {
            "changes": "DIFF_SOME" if changed else "DIFF_NONE",
            "diffs": changed,
            "replaces": replaces,
            "deleteBeforeReplace": bool(replaces and kind.auto_name and not generated),
        }

    def Create(self, request):
        kind, inputs = self._kind(request), request.get("properties", {})
        if request.get("preview"):
            return {"properties": dict.fromkeys(kind.outputs, UNKNOWN) | inputs}
        identifier, outputs = kind.create(self.client, inputs)
        return {"id": str(identifier), "properties": inputs | (outputs or {})}

    def Read(self, request):
        kind, state = self._kind(request), request.get("properties", {})
        found = kind.read(self.client, request["id"], state)
        if found is None:
            return {}
        state = state | found
        inputs = request.get("inputs") or {k: v for k, v in state.items() if k in kind.inputs}
        inputs = {
            k: v if _same(kind, k, v, state.get(k)) else state.get(k) for k, v in inputs.items()
        }
        return {"id": request["id"], "properties": state, "inputs": plain(inputs)}

    def Update(self, request):
        kind, state = self._kind(request), request.get("olds", {})
        ignored = {key: state[key] for key in request.get("ignoreChanges", ()) if key in state}
        news = request.get("news", {}) | ignored
        kept = {k: v for k, v in state.items() if k in kind.outputs or k not in kind.inputs}
        if request.get("preview"):
            return {"properties": kept | news}
        outputs = kind.update(self.client, request["id"], state, news)
        return {"properties": kept | news | (outputs or {})}

    def Delete(self, request):
        self._kind(request).delete(self.client, request["id"], request.get("properties", {}))
        return {}

    def Cancel(self, request):
        return {}


def serve(provider: Provider) -> None:
    """Print a port and answer the engine on it, until the engine ends."""
    import grpc
    from google.protobuf import json_format, message_factory

    messages, service, _ = _protos()
    methods = messages.DESCRIPTOR.services_by_name["ResourceProvider"].methods_by_name
    calls, servicer = (provider.calls or Calls)(provider), service.ResourceProviderServicer()

    def handler(name):
        response = message_factory.GetMessageClass(methods[name].output_type)

        def handle(request, context):
            try:
                fields = getattr(calls, name)(plain(json_format.MessageToDict(request)))
                return json_format.ParseDict(fields, response())
            except Incomplete as error:
                reason, details = str(error), error.status(messages, request)
                context.set_trailing_metadata([("grpc-status-details-bin", details)])
            except Refused as error:
                reason = str(error)
            except Exception as error:
                reason = f"{type(error).__name__}: {error}"
            context.abort(grpc.StatusCode.UNKNOWN, reason)

        return handle

    for name in methods:
        if hasattr(calls, name):
            setattr(servicer, name, handler(name))
    limits = [(f"grpc.max_{way}_message_length", 400 << 20) for way in ("send", "receive")]
    server = grpc.server(ThreadPoolExecutor(16), options=limits)
    service.add_ResourceProviderServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
    try:
        server.wait_for_termination()
    except KeyboardInterrupt:
        os._exit(0)


def _exit_with(parent):
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)
