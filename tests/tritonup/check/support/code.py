"""Python models and apps with given code, and what `check` says of them."""

import io
import tarfile
import textwrap

from tests.tritonup.check.support.build import PYTHON, X_TO_Y, findings, write
from tritonup.app.source import AppSpec
from tritonup.check.run import check_script
from tritonup.settings import parse_settings

LOCAL, DROPLET, ENDPOINT = ({"target": name} for name in ("local", "digitalocean", "sagemaker"))
CLUSTER = {"target": "kubernetes", "context": "c", "bucket": "models"}
CLUSTER |= {"storageKeyId": "a", "storageSecret": "b"}
SSH = {"target": "ssh", "host": "gpu.example.com"}
OWN_IMAGE = DROPLET | {"image": "registry.example.com/ours:1"}
EVERY_TARGET = [LOCAL, DROPLET, SSH, ENDPOINT, CLUSTER]
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
CALL = """\
call = pb.InferenceRequest(model_name=NAME, requested_output_names=["y"], inputs=request.inputs())
reply = call.exec()
if reply.has_error():
    raise pb.TritonModelException(reply.error().message())
answer = pb.get_output_tensor_by_name(reply, "y").as_numpy()"""


def model(top="", initialize="pass", each="pass", *, name="m", config=""):
    """It gives `x` back as `y`, unless `each` sets another `answer`."""
    code = f"""{top}
import os
from pathlib import Path
import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, args):
{textwrap.indent(initialize, " " * 8)}

    def execute(self, requests):
        responses = []
        for request in requests:
            answer = pb.get_input_tensor_by_name(request, "x").as_numpy()
{textwrap.indent(each, " " * 12)}
            responses.append(pb.InferenceResponse([pb.Tensor("y", answer)]))
        return responses
"""
    return {f"{name}/config.pbtxt": PYTHON + X_TO_Y + config, f"{name}/1/model.py": code}


def caller(callee, name="m"):
    return model(each=CALL.replace("NAME", repr(callee)), name=name)


def environment(path="$$TRITON_MODEL_DIRECTORY/env.tar.gz"):
    return f'parameters {{ key: "EXECUTION_ENV_PATH" value {{ string_value: "{path}" }} }}\n'


def tarred(files, mode="w:gz"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def faults(root, files=None, **stack):
    """The errors and warnings, each after its severity."""
    write(root, files or {})
    kinds = ("error", "warning")
    return [f"{kind} {text}" for kind in kinds for text in findings(root, None, kind, **stack)]


def app_faults(root, code, files=None, **stack):
    script = write(root, {"s.py": f"{code}\nfrom pytriton.triton import Triton\n"}) / "s.py"
    write(root, files or {})
    settings = parse_settings({**stack, "app": str(script)}) if stack else None
    spec = AppSpec.of(settings) if settings else AppSpec(script, root)
    found = (one for one in check_script(spec, settings).findings if one.severity != "note")
    return [f"{one.severity} {one}".replace(f"{root}/", "") for one in found]
