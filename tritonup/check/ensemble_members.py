"""An ensemble against its members: versions, batch sizes, tensors and streams."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tritonup.check.ensemble_graph import STEP, in_order
from tritonup.check.report import ModelFindings, type_name
from tritonup.check.signature import FileSignature, Tensor
from tritonup.errors import suggest
from tritonup.repository.config import composed
from tritonup.repository.findings import quoted
from tritonup.repository.pbtxt import Where


@dataclass(frozen=True)
class Member:
    """What an ensemble needs to know of a model."""

    signature: FileSignature
    versions: list[int]
    """Those that are served."""


@dataclass(frozen=True)
class _Use:
    """A tensor as one model sees it."""

    owner: str
    tensor: Tensor
    max_batch_size: int | None
    reshaped_at: Where = ()
    """Where the ensemble reshapes it. Only a reshape can leave no dims."""

    @property
    def is_known(self) -> bool:
        return bool(self.tensor.dims or self.reshaped_at) and self.max_batch_size is not None

    @property
    def shape(self) -> list[int]:
        return [-1] * bool(self.max_batch_size) + list(self.tensor.dims)


def check_members(
    report: ModelFindings, own: FileSignature, members: Mapping[str, Member]
) -> FileSignature:
    """Returns the ensemble's signature, which is decoupled if a member is."""
    if not report.sure("input", "output", "ensemble_scheduling"):
        return replace(own, decoupled=None)
    config = report.config
    uses: dict[str, _Use] = {}
    for side in ("input", "output"):
        for index, tensor in enumerate(getattr(config, side)):
            at: Where = (side, index, "reshape") if tensor.HasField("reshape") else ()
            seen = Tensor(tensor.data_type, tuple(tensor.reshape.shape if at else tensor.dims))
            uses.setdefault(tensor.name, _Use("the ensemble", seen, own.max_batch_size, at))
    decoupled = []
    for index, step in enumerate(config.ensemble_scheduling.step):
        member = members.get(composed(step.model_name), Member(FileSignature(), []))
        _check_call(report, (*STEP, index), step, member, own.max_batch_size)
        for side in ("input", "output"):
            _check_map(report, (*STEP, index, f"{side}_map"), step, side, member.signature, uses)
        decoupled.append(member.signature.decoupled)
    if any(decoupled):
        _check_streams(report, decoupled)
        if config.response_cache.enable:
            cause = "The responses of an ensemble with a decoupled member cannot be cached."
            report.error(("response_cache",), cause, "Remove `response_cache`.")
    return replace(own, decoupled=any(decoupled) or (None if None in decoupled else False))


def _check_call(
    report: ModelFindings, where: Where, step: Any, member: Member, batch: int | None
) -> None:
    name, version = step.model_name, step.model_version
    if member.versions and version != -1 and version not in member.versions:
        asks = f"asks for version {version}" + ("" if version else ", the default,")
        cause = f"The step {asks} of `{name}`, which serves {quoted(member.versions)}."
        report.error((*where, "model_version"), cause, "Write `model_version: -1` for the latest.")
    most = member.signature.max_batch_size
    if batch and most and 0 < most < batch:
        cause = f"The ensemble takes batches of {batch}, and `{name}` only of {most}."
        fix = "Lower the ensemble's `max_batch_size`, or raise the member's."
        report.error((*where, "model_name"), cause, fix)


def _check_map(
    report: ModelFindings,
    where: Where,
    step: Any,
    side: str,
    member: FileSignature,
    uses: dict[str, _Use],
) -> None:
    mapping, name = getattr(step, f"{side}_map"), step.model_name
    tensors = member.inputs if side == "input" else member.outputs
    unmapped = [key for key in tensors if key not in mapping]
    for key, ours in sorted(mapping.items()):
        if key in tensors and side == "output" and tensors[key].listed_twice:
            cause = f"`{name}` lists its output `{key}` twice."
            report.error((*where, key), cause, "Remove one from the member's config.")
        elif key in tensors:
            use = _Use(f"`{name}`", tensors[key], member.max_batch_size)
            _compare(report, (*where, key), ours, uses.setdefault(ours, use), use)
        elif member.complete:
            fix = suggest(key, unmapped[:200]).strip() or f"It has {quoted(tensors)}."
            if ours in tensors:
                fix = "Swap `key` and `value`: the key is the member's own name."
            report.error((*where, key), f"`{name}` has no {side} `{key}`.", fix)
    missing = [key for key in unmapped if side == "input" and not tensors[key].optional]
    if missing and mapping:
        cause = f"Nothing feeds the input {quoted(missing)} of `{name}`."
        report.error(where, cause, "Add an `input_map` for it, or mark it `optional`.")


def _compare(report: ModelFindings, where: Where, name: str, first: _Use, other: _Use) -> None:
    types = first.tensor.data_type, other.tensor.data_type
    if all(types) and types[0] != types[1]:
        cause = (
            f"The tensor `{name}` is {type_name(types[0])} for {first.owner}, "
            f"and {type_name(types[1])} for {other.owner}."
        )
        report.error(where, cause, "Give it one `data_type` in both configs.")
    if first.is_known and other.is_known and not _agree(first.shape, other.shape):
        cause = (
            f"The tensor `{name}` has the shape {first.shape} for {first.owner}, "
            f"and {other.shape} for {other.owner}."
        )
        # Triton is content when the dims agree, even if only one side has a batch before them.
        loads = _agree(first.tensor.dims, other.tensor.dims)
        fix = "Make the `dims` agree. A `max_batch_size` above 0 adds the leading -1."
        if first.reshaped_at:
            where = first.reshaped_at
            fix = (
                "Triton compares the ensemble's `reshape` with the member's `dims`. Give both the "
                "same `dims`, and keep a `reshape` only in the member's config."
            )
        report.add("warning" if loads else "error", where, cause, fix)


def _agree(one: Any, other: Any) -> bool:
    return len(one) == len(other) and all(
        a == b or -1 in (a, b) for a, b in zip(one, other, strict=True)
    )


def _check_streams(report: ModelFindings, decoupled: list[bool | None]) -> None:
    """A decoupled member starts a stream, and tensors of different streams cannot be joined."""
    steps = report.config.ensemble_scheduling.step
    streams: dict[str, int | None] = {tensor.name: None for tensor in report.config.input}
    fix = "Pass the other tensors through the decoupled member too."
    for index in in_order(steps, streams):
        step = steps[index]
        arriving = {streams[tensor] for tensor in step.input_map.values()}
        if len(arriving) > 1:
            cause = f"`{step.model_name}` joins a decoupled member's stream with other tensors."
            report.error((*STEP, index, "input_map"), cause, fix)
            return
        stream = index if decoupled[index] else next(iter(arriving), None)
        for tensor in step.output_map.values():
            streams.setdefault(tensor, stream)
    if len({streams[t.name] for t in report.config.output if t.name in streams}) > 1:
        cause = "The outputs join a decoupled member's stream with other tensors."
        report.error(("output",), cause, fix)
