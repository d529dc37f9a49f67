"""A model's folder, loaded through transformers."""

import json
import re
from pathlib import Path
from typing import Any

import torch
import transformers

from .hardware import Hardware
from .settings import Settings
from .stages import read_stages

# An embedding never passes through the pooler, and speech is masked only in training.
_NEVER_USED = re.compile(r"pooler\..*|(\w+\.)?masked_spec_embed")


class Checkpoint:
    def __init__(self, root: Path, settings: Settings, device: str) -> None:
        transformers.logging.disable_progress_bar()
        self.root, self.settings = root, settings
        self.stages = read_stages(self._read)
        self.config = self.load(transformers.AutoConfig)
        self.hardware = Hardware(device, settings.precision, self.config)

    def load(self, kind: Any, **options: Any) -> Any:
        """What one of transformers' `Auto` classes makes of the model."""
        # Never None, with which transformers would ask a terminal that is not there.
        options["trust_remote_code"] = self.settings.trust_remote_code
        if self.settings.code_revision:
            options["code_revision"] = self.settings.code_revision
        return kind.from_pretrained(str(self.root / self.stages.folder), **options)

    def model(self, kind: Any) -> Any:
        model, found = self.load(kind, dtype=self.hardware.dtype, output_loading_info=True)
        # transformers would fill them with random numbers, and the model would seem to work.
        if missing := sorted(k for k in found["missing_keys"] if not _NEVER_USED.fullmatch(k)):
            raise ValueError(
                f"{self.settings.model} was not trained for {self.settings.task}: its weights "
                f"lack {', '.join(missing[:3])}. Correct `task` or `model` in model.json."
            )
        return model.to(self.hardware.device).eval().requires_grad_(False)

    def stage_weights(self, folder: str) -> dict[str, Any]:
        """Those of a sentence-transformers stage, in float32 on the device."""
        from safetensors.torch import load_file

        if (path := self.root / folder / "model.safetensors").exists():
            weights = load_file(path)
        else:
            weights = torch.load(path.with_name("pytorch_model.bin"), "cpu", weights_only=True)
        return {name: each.float().to(self.hardware.device) for name, each in weights.items()}

    def _read(self, name: str) -> Any:
        path = self.root / name
        return json.loads(path.read_bytes()) if path.is_file() else None
