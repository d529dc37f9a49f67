"""The config, the tokenizer and the weights that `model.json` names, as transformers' objects."""

from dataclasses import replace
from typing import Any

import transformers

from .gguf_model import GgufModel
from .hub import find_gguf, require_access
from .settings import Settings


class Checkpoint:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._options = {
            "cache_dir": settings.download_dir,
            "trust_remote_code": settings.trust_remote_code,
        }
        self._gguf = _open_gguf(settings)
        if not self._gguf:
            require_access(settings)

    @property
    def is_gguf(self) -> bool:
        return self._gguf is not None

    def config(self) -> Any:
        settings = self._settings
        name, revision = settings.model, settings.revision
        if settings.hf_config_path not in (None, name):
            name, revision = str(settings.hf_config_path), None
            require_access(replace(settings, model=name, revision=None))
        elif self._gguf:
            return self._gguf.config()
        config = transformers.AutoConfig.from_pretrained(name, revision=revision, **self._options)
        return self._gguf.config(config) if self._gguf else config

    def tokenizer(self) -> Any:
        settings = self._settings
        name, revision = settings.model, settings.tokenizer_revision or settings.revision
        gguf = self._gguf
        if settings.tokenizer not in (None, "", name):
            name, revision = str(settings.tokenizer), settings.tokenizer_revision
            gguf = _open_gguf(replace(settings, model=name, revision=revision))
        if gguf:
            return gguf.tokenizer()
        return transformers.AutoTokenizer.from_pretrained(name, revision=revision, **self._options)

    def model(self, config: Any, dtype: Any) -> Any:
        if self._gguf:
            return self._gguf.load(config, dtype)
        settings = self._settings
        given = {"config": config} if settings.hf_config_path else {}
        model = transformers.AutoModelForCausalLM.from_pretrained(
            settings.model, revision=settings.revision, dtype=dtype, **given, **self._options
        )
        # Weights of the right type are views of the mapped file, and any one keeps all of it
        # resident. These are the ones that are not copied into a faster layout later.
        table = model.get_input_embeddings().weight
        for weight in model.parameters():
            if weight.ndim == 1 or weight is table:
                weight.data = weight.data.clone()
        return model


def _open_gguf(settings: Settings) -> GgufModel | None:
    return GgufModel(paths) if (paths := find_gguf(settings)) else None
