"""From a model's own tensors to its config and a sample request."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tritonup.add.config import Tensor, write_config
from tritonup.add.draft import AddError, lines_file
from tritonup.add.files.options import Options
from tritonup.repository.config import CONFIG
from tritonup.repository.sample import SAMPLE
from tritonup.repository.text import MOST_BYTES

_USUAL_BATCH = 32
_FILLERS = {"TYPE_STRING": "example", "TYPE_BOOL": True}


@dataclass(frozen=True)
class Port:
    """A tensor as the model has it, with the batch if there is one."""

    name: str
    data_type: str
    shape: tuple[int, ...]
    """With -1 for a size that varies."""
    example: tuple[int, ...] = ()
    """For an input, a shape to put in the sample request."""


def likely_shape(name: str, shape: Sequence[int], labels: Sequence[str] = ()) -> tuple[int, ...]:
    """A shape that most models accept, for a file that does not bound its sizes."""
    sizes = []
    for axis, size in enumerate(shape):
        label = labels[axis].lower() if labels else ""
        if size != -1:
            sizes.append(size)
        elif "batch" in label or (axis == 0 and (len(shape) > 1 or not label)):
            sizes.append(1)
        elif "channel" in label or (len(shape) == 4 and axis == 1 and 3 not in shape):
            sizes.append(3)
        elif len(shape) == 4:
            sizes.append(224)
        elif any(word in f"{name.lower()} {label}" for word in ("audio", "wav", "input_values")):
            sizes.append(16_000)
        else:
            sizes.append(32)
    return tuple(sizes)


def all_vary_first(ports: Sequence[Port]) -> bool:
    return all(port.shape[:1] == (-1,) for port in ports)


def batch_size(
    options: Options, obstacle: str, most: int | None = None, *, tied: bool = True
) -> tuple[int, list[str]]:
    """`max_batch_size`, and notes. `obstacle` is a clause on why the model takes no batches.

    `tied` is false where the file lets the tensors' first dimensions differ.
    """
    wanted, usual = options.max_batch_size, min(most or _USUAL_BATCH, _USUAL_BATCH)
    if wanted and obstacle:
        raise AddError(f"`--max-batch-size` cannot apply, because {obstacle}. Leave it out.")
    if wanted and most and wanted > most:
        raise AddError(f"The model takes batches of at most {most}. Lower `--max-batch-size`.")
    if wanted is not None:
        return wanted, []
    if obstacle:
        return 0, [f"Requests run one at a time, because {obstacle}."]
    if not tied:
        return 0, [
            "Requests run one at a time, because the file does not show that the first dimension "
            f"is one batch. If it is, add the file with `--max-batch-size {usual}`."
        ]
    return usual, [
        "The first dimension varies, so requests are joined along it into batches. If it is not "
        "a batch, add the file with `--max-batch-size 0`."
    ]


def describing_files(
    backend: str,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    max_batch_size: int,
    *,
    comment: str,
    requirements: Sequence[str],
) -> dict[str, bytes]:
    """The config, the requirements, and the sample unless it would be too large to read."""
    batched = max_batch_size > 0
    config = write_config(
        backend,
        [_tensor(port, batched) for port in inputs],
        [_tensor(port, batched) for port in outputs],
        max_batch_size=max_batch_size,
        comment=comment,
    )
    files = {CONFIG: config}
    if requirements:
        files["requirements.txt"] = lines_file(requirements)
    shapes = [(1, *port.example[1:]) if batched else port.example for port in inputs]
    if sum(map(math.prod, shapes)) < MOST_BYTES // 2:
        # Ones, because a mask of zeros hides everything and zero is a poor divisor.
        values = {
            port.name: _filled(shape, _FILLERS.get(port.data_type, 1))
            for port, shape in zip(inputs, shapes, strict=True)
        }
        sample = json.dumps({"inputs": values}, separators=(",", ":"), ensure_ascii=False)
        if len(content := lines_file([sample])) <= MOST_BYTES:
            files[SAMPLE] = content
    return files


def sample_notes(files: dict[str, bytes], inputs: Sequence[Port], *, guessed: bool) -> list[str]:
    """What to know of sizes that vary, other than the first."""
    free = [port for port in inputs if -1 in port.shape[1:]]
    if free and SAMPLE not in files:
        return [
            "A sample request would be larger than 1 MiB, so the test request of a deployment has "
            f"1 for each size that varies. If that is too small, fix the sizes in {CONFIG}."
        ]
    if free and guessed:
        shapes = ", ".join(f"`{port.name}` {list(port.example)}" for port in free[:4])
        return [
            f"The file does not say which sizes the model accepts, so {SAMPLE} has {shapes}. "
            "Change it if the model needs others."
        ]
    return []


def _tensor(port: Port, batched: bool) -> Tensor:
    """Triton has no scalars: they travel with the shape [1]."""
    dims = port.shape[batched:]
    return Tensor(port.name, port.data_type, dims or (1,), () if batched and not dims else None)


def _filled(shape: Sequence[int], value: object) -> Any:
    return [_filled(shape[1:], value)] * shape[0] if shape else value
