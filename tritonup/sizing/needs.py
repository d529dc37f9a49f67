"""What each model needs of a GPU, going by the files that a release carries and nothing else."""

import posixpath
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tritonup.backends.served.engine import settings as engine
from tritonup.repository.engine import for_device
from tritonup.repository.model import read_engine
from tritonup.repository.source import ModelFolder
from tritonup.repository.versions import served_versions
from tritonup.sizing.architecture import Architecture, from_folder, from_name
from tritonup.sizing.hardware import MIB
from tritonup.sizing.language import DEFAULT_SHARE, LanguageModel
from tritonup.sizing.record import RECORD, recorded

CONTEXT = 512 * MIB
"""What CUDA and its libraries take in each process that uses a GPU, Triton's own too."""
HOLD_THEIR_FILE = ("onnxruntime", "pytorch", "tensorrt")
_WEIGHTS = (
    *(".safetensors", ".pt", ".pt2", ".pth", ".bin", ".ckpt", ".gguf", ".plan", ".engine"),
    *(".onnx", ".onnx_data", ".onnx.data"),
)
_LEAST_WORKING = 128 * MIB
_ACTIVATIONS = 24  # Values for each token and unit of width, with the allocator's slack.
# An image's patches, and the frames of half a minute of sound.
_TOKENS_AN_ITEM = {"image-classification": 256, "speech-to-text": 3000}


@dataclass(frozen=True)
class Need:
    """One served version of a model. Bytes are those of one instance, on each GPU that it uses."""

    name: str
    version: int
    config: Any
    weights: int = 0
    """0 if they are not known. For a language model, `language` has all figures."""
    working: int = 0
    context: int = CONTEXT
    certain: bool = False
    """Whether the weights are sure to be on the GPU."""
    language: LanguageModel | None = None
    given_share: float | None = None
    """What the release writes for a language model that claims no share itself."""
    added: bool = False
    """Whether it has the metadata that `tritonup add` writes."""

    @property
    def share(self) -> float:
        """The part of the card that it claims, whatever it needs."""
        if not self.language:
            return 0
        return self.language.own_share or self.given_share or DEFAULT_SHARE

    @property
    def known(self) -> bool:
        return bool(self.language.shape.weight_bytes if self.language else self.weights)

    @property
    def beside_share(self) -> int:
        """Everything, unless it is a language model."""
        return self.context + (
            self.language.graphs if self.language else self.weights + self.working
        )

    @property
    def enough(self) -> int:
        """What it is likely to run in."""
        return self.beside_share + (self.language.within_share if self.language else 0)

    def with_values(self, values: dict[str, Any]) -> "Need":
        """What a language model would need with these keys changed in its `model.json`."""
        if not (language := self.language):
            return self
        return replace(self, language=replace(language, values={**language.values, **values}))

    def copies(self, gpu_count: int) -> dict[int, int]:
        """The number of its instances on each GPU of a machine."""
        copies = _instances(self.config, gpu_count)
        if not (self.language and copies):
            return copies
        if self.language.gpus > gpu_count:
            return {}
        spread = range(self.language.gpus if self.language.gpus > 1 else 0)
        return dict.fromkeys(self._listed_gpus or spread, max(copies.values())) or copies

    @property
    def least_gpus(self) -> int:
        """How many a machine must have."""
        named = [device for group in self.config.instance_group for device in group.gpus]
        last = max([*named, *self._listed_gpus], default=0)
        return max(last + 1, self.language.gpus if self.language else 1)

    @property
    def _listed_gpus(self) -> list[int]:
        parameters, key = self.config.parameters, "GPU_DEVICE_IDS"
        listed = parameters[key].string_value if self.language and key in parameters else ""
        words = (word.strip() for word in listed.split(","))
        return [int(word) for word in words if word.isdecimal() and len(word) < 4]


def needs_of(sources: Collection[ModelFolder]) -> list[Need]:
    """Those of the models that may use a GPU, with no share given yet."""
    # NVIDIA's vLLM image has no other backend, so each instance is then a Python process.
    portable = any(source.backend == "vllm" for source in sources)
    needs = (need for source in sources for need in _versions(source, portable=portable))
    return [need for need in needs if uses_gpu(need.config)]


def of_file(size: int) -> dict[str, Any]:
    """The figures of a model that tells only the size of its weights."""
    return {"weights": size, "working": size and max(size // 4, _LEAST_WORKING)}


def _versions(source: ModelFolder, *, portable: bool) -> Iterator[Need]:
    if source.backend in ("", "ensemble"):
        return
    for version in served_versions(source):
        if source.backend == "vllm":
            yield from _language(source, version)
        elif source.backend == engine.BACKEND:
            yield from _engine(source, version)
        else:
            size, holds = _weight_files(source, version), source.backend in HOLD_THEIR_FILE
            # A TorchScript model of the kind KIND_MODEL places itself.
            placed = all(group.kind != group.KIND_MODEL for group in source.config.instance_group)
            own_process = size > 0 and (portable or source.backend == "python")
            yield Need(
                source.name,
                version,
                source.config,
                context=CONTEXT * own_process,
                certain=holds and placed,
                **of_file(size),
            )


def _language(source: ModelFolder, version: int) -> Iterator[Need]:
    path = source.folder / f"{version}/model.json"
    values = read_engine(path)
    if not isinstance(model := values.get("model"), str):
        return
    place, shape = posixpath.normpath(f"{version}/{model}"), recorded(path, model)
    if place in source.listing.folders and not (shape and shape.parameters):
        shape = from_folder(source.folder / place)
    elif place in source.listing.files:
        shape = shape or Architecture(source.listing.files[place].st_size, quantized=True)
    language = LanguageModel(values, shape or from_name(model))
    added = f"{version}/{RECORD}" in source.listing.files
    yield Need(source.name, version, source.config, language=language, added=added)


def _engine(source: ModelFolder, version: int) -> Iterator[Need]:
    try:
        settings = engine.parse(read_engine(source.folder / f"{version}/model.json"))
    except engine.BadSetting:
        return
    if settings.task == "scikit-learn":
        return
    config = source.config
    config = config if config.instance_group else for_device(config, settings, gpu=True)
    size = _weight_files(source, version)
    if settings.task == "torch-export":  # It runs as it was saved.
        yield Need(source.name, version, config, certain=True, added=True, **of_file(size))
        return
    element = 4 if settings.precision == "float32" else 2
    parameters = settings.parameters or size // 2
    tokens = settings.max_batch_tokens or engine.GPU_BATCH_TOKENS
    if settings.task in _TOKENS_AN_ITEM:
        tokens = _TOKENS_AN_ITEM[settings.task] * max(config.max_batch_size, 1)
    # From MiniLM to 8B models, a transformer is at most about this wide.
    width = int(2 * parameters ** (1 / 3))
    working = max(tokens * width * _ACTIVATIONS * element, _LEAST_WORKING)
    certain = bool(settings.parameters)
    yield Need(
        source.name, version, config, parameters * element, working, certain=certain, added=True
    )


def _weight_files(source: ModelFolder, version: int) -> int:
    others = tuple(f"{other}/" for other in source.versions if other != version)
    files = source.listing.files.items()
    if source.backend in HOLD_THEIR_FILE:  # Its file may have any name.
        return sum(file.st_size for path, file in files if path.startswith(f"{version}/"))
    return sum(f.st_size for p, f in files if p.endswith(_WEIGHTS) and not p.startswith(others))


def uses_gpu(config: Any) -> bool:
    groups = config.instance_group
    return not groups or any(group.kind != group.KIND_CPU for group in groups)


def _instances(config: Any, gpu_count: int) -> dict[int, int]:
    if not config.instance_group:
        return dict.fromkeys(range(gpu_count), 1)
    copies: Counter[int] = Counter()
    for group in config.instance_group:
        devices = [0] if group.kind == group.KIND_MODEL else group.gpus or range(gpu_count)
        if group.kind != group.KIND_CPU and all(0 <= device < gpu_count for device in devices):
            copies.update(dict.fromkeys(devices, max(group.count, 1)))
    return dict(copies)


def on_each_gpu(needs: Collection[Need], gpu_count: int) -> Iterator[list[tuple[Need, int]]]:
    """For each GPU, the models that are known to take some of it, and their instances there."""
    placed = [(need, need.copies(gpu_count)) for need in needs if need.enough]
    for device in range(gpu_count):
        yield [(need, copies[device]) for need, copies in placed if device in copies]
