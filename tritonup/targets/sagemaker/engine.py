"""An endpoint's image has no folder for a backend of ours, so a model carries the engine itself."""

from dataclasses import replace

from google.protobuf import text_format

from tritonup import backends
from tritonup.backends.served.engine.settings import BACKEND
from tritonup.repository import Model
from tritonup.repository.config import CONFIG
from tritonup.repository.files import ModelFile


def as_python_model(model: Model, *, gpu: bool) -> Model:
    """A model of the engine, for Triton's Python backend. Any other model stays as it is."""
    if model.backend != BACKEND:
        return model
    model = model if gpu else model.on_cpu()
    config = type(model.config)()
    config.CopyFrom(model.config)
    config.backend = "python"
    for naming_another_file in ("default_model_filename", "runtime"):
        config.ClearField(naming_another_file)
    code = backends.files(BACKEND).items()
    added = {f"{version}/{path}": text for version in model.versions for path, text in code}
    added[CONFIG] = text_format.MessageToString(config).encode()
    kept = [file for file in model.files if file.path not in added]
    return replace(
        model,
        backend="python",
        config=config,
        cpu_config=None,
        files=(*kept, *(ModelFile.of_bytes(path, text) for path, text in added.items())),
        requirements=(*model.requirements, *backends.PORTABLE[BACKEND].requirements),
    )
