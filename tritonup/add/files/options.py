"""What the user says about a file on the command line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tritonup.add.draft import AddError
from tritonup.check.onnx_graph import ELEMENTS
from tritonup.repository.requirements import parse_requirement

_NICKNAMES = {
    **{f"FLOAT{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "BFLOAT16": "BF16",
    "BYTES": "STRING",
}
# A name may hold colons, as TensorFlow's `input:0` does.
_TENSOR = re.compile(r"(.+):([A-Za-z_]+[0-9]*)(?::([^:]*))?")
_SIZE = re.compile(r"-1|[1-9][0-9]{0,8}")
_MOST_DIMS = 16
_EXAMPLE = "x:FP32:-1,3,224,224"


@dataclass(frozen=True)
class Stated:
    """A tensor from `--input` or `--output`."""

    name: str
    data_type: str
    shape: tuple[int, ...] | None


@dataclass(frozen=True)
class Options:
    inputs: tuple[Stated, ...] = ()
    outputs: tuple[Stated, ...] = ()
    requirements: tuple[str, ...] = ()
    max_batch_size: int | None = None

    def refuse_tensors(self, why: str) -> None:
        if self.inputs or self.outputs:
            raise AddError(f"{why} Leave out `--input` and `--output`.")


def parse_options(
    inputs: Sequence[str],
    outputs: Sequence[str],
    requirements: Sequence[str],
    max_batch_size: int | None,
) -> Options:
    if max_batch_size is not None and not 0 <= max_batch_size < 2**31:
        raise AddError("`--max-batch-size` must be from 0, for no batches, to 2147483647.")
    packages = [parse_requirement(line) for line in requirements]
    if not all(packages):
        # Without the text, since a URL in it may hold a token.
        raise AddError("`--requirement` takes one package, such as `xgboost==3.0.2`.")
    return Options(
        _tensors("--input", inputs),
        _tensors("--output", outputs),
        tuple(map(str, packages)),
        max_batch_size,
    )


def _tensors(option: str, texts: Sequence[str]) -> tuple[Stated, ...]:
    found: dict[str, Stated] = {}
    for text in texts:
        tensor = _tensor(option, text)
        if found.setdefault(tensor.name, tensor) is not tensor:
            raise AddError(f"`{option}` names `{tensor.name}` twice. Give each tensor once.")
    return tuple(found.values())


def _tensor(option: str, text: str) -> Stated:
    given = f"`{option} {text[:100]}`"
    if not text.isprintable() or not (match := _TENSOR.fullmatch(text.strip())):
        raise AddError(f"{given} is not NAME:TYPE:SHAPE. Write it like `{option} {_EXAMPLE}`.")
    kind = match[2].upper().removeprefix("TYPE_")
    kind = _NICKNAMES.get(kind, kind)
    if kind not in ELEMENTS.values():
        types = ", ".join(sorted(ELEMENTS.values()))
        raise AddError(f"{given} has the unknown type `{match[2][:40]}`. Choose from {types}.")
    if match[3] is None:
        return Stated(match[1], f"TYPE_{kind}", None)
    sizes = [size.strip() for size in match[3].strip("[]() ").split(",") if match[3]]
    if len(sizes) > _MOST_DIMS or not all(map(_SIZE.fullmatch, sizes)):
        raise AddError(
            f"The shape in {given} must be at most {_MOST_DIMS} sizes with commas between them, "
            f"and -1 for a size that varies. Write it like `{option} {_EXAMPLE}`."
        )
    return Stated(match[1], f"TYPE_{kind}", tuple(map(int, sizes)))
