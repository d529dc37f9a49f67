"""Load a TorchScript file, or say why it does not load."""

import importlib
import zipfile
from pathlib import Path
from typing import Any

import torch


def load(path: Path, device: str | None) -> Any:
    try:
        return torch.jit.load(str(path), map_location=device)
    except (RuntimeError, ValueError) as error:
        said = str(error).strip()
    if "Unknown builtin op: torchvision::" in said:
        # NVIDIA's backend is linked with these operators. Here an import registers them.
        try:
            importlib.import_module("torchvision")
        except ModuleNotFoundError:
            raise ValueError(
                f"{path.name} uses the operators of torchvision. Add the line `torchvision` to "
                "the model's requirements.txt."
            ) from None
        return torch.jit.load(str(path), map_location=device)
    advice = " Save the model with torch.jit.script(model).save(...), not torch.save."
    raise ValueError(
        f"{path.name} did not load as TorchScript.{advice * _is_pickle(path)} PyTorch said: {said}"
    )


def _is_pickle(path: Path) -> bool:
    """What `torch.save` writes: a bare pickle, or an archive of one without any code."""
    if not zipfile.is_zipfile(path):
        with path.open("rb") as stream:
            return stream.read(1) == b"\x80"
    with zipfile.ZipFile(path) as archive:
        names = {name.partition("/")[2] for name in archive.namelist()}
    return "data.pkl" in names and "constants.pkl" not in names
