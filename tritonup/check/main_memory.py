"""What the portable engine's language models take of main memory, and whether they fit in it.

An error rests on the weights alone. What might not fit once the rest is added is a warning.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tritonup.backends.served.vllm.gguf_header import why_not_portable
from tritonup.check.architecture import portable_language
from tritonup.check.models import Checked
from tritonup.check.profile import ServerProfile
from tritonup.check.vllm import Engine
from tritonup.repository.findings import Severity
from tritonup.sizing.computer import Computer, this_computer
from tritonup.sizing.hardware import in_gib
from tritonup.sizing.main_memory import Footprint
from tritonup.sizing.needs import uses_gpu

_MOST_FILLED = 0.85  # The system and other programs need the rest.
_MOST_NAMED = 8


@dataclass(frozen=True)
class OnCpu:
    """One served version of a language model."""

    engine: Engine
    footprint: Footprint

    @property
    def name(self) -> str:
        return self.engine.report.source.name

    @property
    def instances(self) -> int:
        return sum(max(group.count, 1) for group in self.engine.report.config.instance_group) or 1

    @property
    def figure(self) -> str:
        """Whole sentences: how much, and why that is more than the files have."""
        one, shape = self.footprint, self.footprint.language.shape
        subject = f"`{self.name}`"
        if self.instances > 1:
            subject = f"each of the {self.instances} instances of {subject}"
        words = f"going by its name, {subject}" if shape.guessed else subject
        words = f"{words[0].upper()}{words[1:]} takes about {in_gib(one.loaded)} of memory"
        words += f" on {one.computer.name}'s CPU"
        if in_gib(one.loading) != in_gib(one.loaded):
            words += f", and {in_gib(one.loading)} while it loads"
        if not (one.grows or one.second_table) or in_gib(one.weights) == in_gib(shape.weight_bytes):
            return f"{words}."
        verb = "unpacks" if shape.parameters else "widens"
        words += f". Its weights are saved in {in_gib(shape.weight_bytes)}, but the portable "
        words += (
            f"engine {verb} them to {one.weight_bytes} bytes each" if one.grows else "engine keeps"
        )
        if one.second_table:
            words += f"{' and keeps' * one.grows} the embedding table twice"
        return f"{words}, so they take {in_gib(one.weights)}."

    @property
    def requests(self) -> str:
        one = self.footprint
        if not one.cache:
            return f"Requests add up to {in_gib(one.most_cache)} of KV cache."
        each = f"A request of {one.language.tokens:,} tokens adds {in_gib(one.cache)} of KV cache"
        if one.cache == one.most_cache:
            return f"{each}."
        return f"{each}, and all requests together add at most {in_gib(one.most_cache)}."


def on_cpu(models: Sequence[Checked], computer: Computer, *, has_gpu: bool = False) -> list[OnCpu]:
    """The language models of a known size that would run on that computer's CPU."""
    placed = (model for model in models if not (has_gpu and uses_gpu(model.report.config)))
    engines = (engine for model in placed for engine in model.contents.engines)
    engines = (each for each in engines if not (each.headers and why_not_portable(each.headers)))
    found = (OnCpu(engine, Footprint(portable_language(engine), computer)) for engine in engines)
    return [one for one in found if one.footprint.language.shape.weight_bytes]


def note_main_memory(models: Sequence[Checked]) -> list[OnCpu]:
    """Without a stack, for the GGUF models alone, whose files say least about it."""
    if not (models := [m for m in models if any(e.is_gguf for e in m.contents.engines)]):
        return []
    found = on_cpu(models, this_computer())
    for one in found:
        on_gpu, memory = one.footprint.language.weights, one.footprint.computer.memory
        fix = (
            f"This computer has {in_gib(memory)}. On a GPU the weights take "
            f"{in_gib(on_gpu)} in the portable engine, and NVIDIA's vLLM image keeps them packed. "
            "`tritonup check --stack NAME` says whether it fits a stack."
        )
        one.engine.add("note", "model", f"{one.figure} {one.requests}", fix)
    return found


def check_main_memory(models: Sequence[Checked], target: ServerProfile) -> list[OnCpu]:
    if "vllm" not in target.portable:
        return []
    computer = target.computer
    found = on_cpu(models, computer, has_gpu=target.has_gpu)
    fitting = []
    for one in found:
        cause, severity = f"{one.figure} {one.requests}", judge([one], computer)
        if severity == "note":
            fitting.append(one)
        if computer.memory:
            has = "has" if severity == "note" else "has only"
            cause += f" {computer.name.capitalize()} {has} {in_gib(computer.memory)}."
        one.engine.add(severity, "model", cause, _advice(one, fits=severity == "note"))
    if (severity := judge(fitting, computer)) != "note":
        _report_crowd(fitting, computer, severity)
    return found


def judge(placed: Sequence[OnCpu], computer: Computer) -> Severity:
    """A note if they fit together, or if that is not known."""
    if not computer.memory:
        return "note"
    least = sum(one.footprint.least * one.instances for one in placed)
    if least > computer.memory + computer.swap:
        return "error"
    enough = sum(one.footprint.enough * one.instances for one in placed)
    return "warning" if enough > _MOST_FILLED * computer.memory else "note"


def _advice(one: OnCpu, *, fits: bool) -> str:
    footprint = one.footprint
    computer, tokens = footprint.computer, footprint.language.tokens
    spare = int(_MOST_FILLED * computer.memory) // one.instances - footprint.loaded
    shorter = footprint.cache and tokens * spare // footprint.cache // 1024 * 1024
    steps = []
    if footprint.halves:
        steps.append('Set `"dtype": "bfloat16"` to halve the weights.')
    if fits:
        steps.append("To limit the cache, set `kv_cache_memory_bytes` in model.json.")
    elif 0 < shorter < tokens:
        steps.append(f'Set `"max_model_len": {shorter}` or less.')
    else:
        fewer = "fewer instances, " * (one.instances > 1)
        steps.append(f"Use {fewer}a model with fewer parameters, more memory, or a GPU target.")
    if footprint.language.shape.parameters:
        steps.append("A smaller quantization saves no memory, except in NVIDIA's vLLM image.")
    if computer.has_bfloat16 is None and footprint.weight_bytes > footprint.language.element_bytes:
        steps.append("A CPU with AVX-512 BF16 needs half as much for the weights.")
    if footprint.language.shape.guessed:
        steps.append("`tritonup add` records a model's real size.")
    return " ".join(steps)


def _report_crowd(placed: list[OnCpu], computer: Computer, severity: Severity) -> None:
    sizes = [(one, one.footprint.enough * one.instances) for one in placed]
    sizes.sort(key=lambda each: -each[1])
    parts = ", ".join(f"`{one.name}` {in_gib(size)}" for one, size in sizes[:_MOST_NAMED])
    cause = (
        f"The language models need about {in_gib(sum(size for _, size in sizes))} of memory "
        f"together, and {computer.name} has {in_gib(computer.memory)}: "
        f"{parts}{', and more' * (len(sizes) > _MOST_NAMED)}."
    )
    sizes[0][0].engine.add(
        severity, "model", cause, "Leave one out of `models`, or use a GPU target."
    )
