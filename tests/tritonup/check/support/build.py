"""Write small repositories for tests."""

import zipfile
from pathlib import Path

from tritonup.check import check_repository
from tritonup.settings import parse_settings

MODEL_PY = """\
import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        return [pb.InferenceResponse([]) for _ in requests]
"""


def tensor(side, name, dims="[ 1 ]", data_type="TYPE_FP32", more=""):
    return f'{side} {{ name: "{name}" data_type: {data_type} dims: {dims} {more} }}\n'


X_TO_Y = tensor("input", "x") + tensor("output", "y")
PYTHON = 'backend: "python"\n'


def write(root, files):
    """A path that ends in `/` is an empty folder, and a `Path` as content makes a link."""
    for name, content in files.items():
        path = Path(root) / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        elif not name.endswith("/"):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(root)


def python_model(name="m", config=X_TO_Y):
    return {f"{name}/config.pbtxt": PYTHON + config, f"{name}/1/model.py": MODEL_PY}


def step(model, inputs, outputs, version=-1):
    maps = [f'input_map {{ key: "{k}" value: "{v}" }}' for k, v in inputs.items()]
    maps += [f'output_map {{ key: "{k}" value: "{v}" }}' for k, v in outputs.items()]
    return f'step {{ model_name: "{model}" model_version: {version}\n{" ".join(maps)} }}\n'


def ensemble(*steps, name="e", config=X_TO_Y):
    text = f'platform: "ensemble"\n{config}ensemble_scheduling {{\n{"".join(steps)}}}\n'
    return {f"{name}/config.pbtxt": text, f"{name}/1/": None}


def zipped(path, entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(f"archive/{name}", content)


def findings(root, files=None, severity="error", **stack):
    """Those of one severity, as text with paths below `root`. `stack` has a stack's keys."""
    write(root, files or {})
    outcome = check_repository(Path(root), parse_settings(stack) if stack else None)
    return [str(finding).replace(f"{root}/", "") for finding in outcome.of(severity)]


def only(texts):
    assert len(texts) == 1, texts
    return texts[0]
