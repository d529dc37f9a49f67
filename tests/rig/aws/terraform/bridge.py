"""The plugin: it turns each of the Pulumi engine's calls into calls to the real provider."""

import json
import os
import secrets
import zipfile
from pathlib import Path

from tests.rig.aws.terraform import values
from tests.rig.aws.terraform.driver import Driver, State
from tests.rig.aws.terraform.kinds import KINDS
from tests.rig.aws.terraform.process import FOLDER
from tests.rig.plugin import SECRET, SIGNATURE, Calls, Provider

STATE = "__terraform"  # The output that keeps Terraform's state. It can hold secrets.
_GENERATED = "__generatedName"  # The input that marks a name which the user did not choose.


def connect(arguments):
    settings = {key: arguments[key] for key in ("region", "profile") if key in arguments}
    for key in arguments.keys() & {"allowedAccountIds", "defaultTags"}:
        value = arguments[key]  # The SDK sends these as JSON, and the engine may decode them.
        settings[key] = json.loads(value) if isinstance(value, str) else value
    stand_in = os.environ["AWS_ENDPOINT_URL"]
    return Driver(
        settings
        | dict.fromkeys(("httpProxy", "httpsProxy"), stand_in)
        | {"s3UsePathStyle": True, "skipMetadataApiCheck": "true"}
        | {"maxRetries": 3}  # Or a call that the stand-in lacks would be retried for an hour.
    )


class Bridge(Calls):
    def Check(self, request):
        kind, news, olds = self._kind(request), request.get("news", {}), request.get("olds", {})
        if kind.auto_name and kind.auto_name not in news:
            fresh = f"{request['urn'].split('::', 3)[3]}-{secrets.token_hex(4)[:7]}"
            news |= {kind.auto_name: olds.get(kind.auto_name, fresh), _GENERATED: True}
        self.client.validate(kind.type, _properties(kind, news))
        return {"inputs": news}

    def Diff(self, request):
        kind, news = self._kind(request), request["news"]
        plan = self._plan(request, news, _state(request["olds"]))
        chosen_name = bool(kind.auto_name) and _GENERATED not in news
        return {
            "changes": "DIFF_SOME" if plan.changes else "DIFF_NONE",
            "diffs": [_pulumi_name(kind, name) for name in plan.changes],
            "replaces": [_pulumi_name(kind, name) for name in plan.replaces],
            "deleteBeforeReplace": bool(plan.replaces) and chosen_name,
        }

    def Create(self, request):
        plan = self._plan(request, request["properties"], State())
        if request.get("preview"):
            return {"properties": self._outputs(request, plan.planned)}
        state = self.client.apply(plan)
        return {"id": state.values["id"], "properties": self._outputs(request, state)}

    def Update(self, request):
        plan = self._plan(request, request["news"], _state(request["olds"]))
        state = plan.planned if request.get("preview") else self.client.apply(plan)
        return {"properties": self._outputs(request, state)}

    def Read(self, request):
        state = self.client.read(self._kind(request).type, _state(request["properties"]))
        if state.values is None:
            return {}
        found = {"id": request["id"], "inputs": request.get("inputs", {})}
        return found | {"properties": self._outputs(request, state)}

    def Delete(self, request):
        self.client.delete(self._kind(request).type, _state(request["properties"]))
        return {}

    def _plan(self, request, inputs, prior):
        kind, ignored = self._kind(request), map(values.snake, request.get("ignoreChanges", ()))
        return self.client.plan(kind.type, prior, _properties(kind, inputs), list(ignored))

    def _outputs(self, request, state):
        kind = self._kind(request)
        found = values.outputs(state.values)
        named = {_pulumi_name(kind, key): found[key] for key in found.keys() - {"filename"}}
        return named | {STATE: {SIGNATURE: SECRET, "value": state.to_text()}}


def _state(outputs):
    return State.from_text(outputs[STATE])


def _pulumi_name(kind, name):
    back = {theirs: ours for ours, theirs in kind.renamed.items()}
    return back.get(values.camel(name), values.camel(name))


def _properties(kind, inputs):
    return {
        kind.renamed.get(key, key): _zip_file(value) if _is_archive(value) else value
        for key, value in inputs.items()
        if key != _GENERATED
    }


def _is_archive(value):
    return isinstance(value, dict) and SIGNATURE in value


def _zip_file(archive):
    """Named for its hash, which is all that the engine sends of it to `Diff`, after `Check`."""
    path = Path(os.environ[FOLDER], f"{archive['hash']}.zip")
    if not path.exists():
        draft = path.with_suffix(f".{secrets.token_hex(4)}")
        with zipfile.ZipFile(draft, "w") as package:
            for name, asset in archive["assets"].items():
                package.writestr(name, asset["text"])
        draft.rename(path)
    return str(path)


PROVIDER = Provider(version="7.51.1", connect=connect, resources=KINDS, calls=Bridge)
