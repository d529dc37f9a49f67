"""The models that a running app has bound."""

from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelConfig

from tritonup.app.source import SAMPLES, sample_folders
from tritonup.client import HttpClient
from tritonup.errors import DeployError, InferenceError, suggest
from tritonup.repository import Model
from tritonup.repository.findings import quoted
from tritonup.repository.sample import SAMPLE


def bound_models(client: HttpClient, script: Path) -> list[Model]:
    """Each with the folder of its sample, so that it is proved as a repository's model is."""
    try:
        names = client.models()
    except InferenceError as error:
        raise DeployError(f"The app did not list its models. {error}") from None
    if not names:
        raise DeployError(f"{script} serves no model. `tritonup logs` may say why.")
    samples = sample_folders(script)
    for name in sorted(samples.keys() - names):
        raise DeployError(
            f"{samples[name]} is named after no model. The script binds {quoted(names)}."
            f"{suggest(name, names) or ' Rename or remove it.'}"
        )
    if len(names) == 1:
        samples.setdefault(names[0], script.parent)
    elif script.with_name(SAMPLE).is_file():
        raise DeployError(
            f"The script binds {quoted(names)}, so {script.with_name(SAMPLE)} is ambiguous. "
            f"Move it to {script.parent / SAMPLES / 'MODEL' / SAMPLE}."
        )
    folders = {name: samples.get(name, script.parent / SAMPLES / name) for name in names}
    return [Model(name, folders[name], ModelConfig(), "python", (), (), ()) for name in names]
