"""Divide a GPU between the models of a release.

vLLM claims a part of the whole card, 0.9 unless it is told otherwise. A language model that names
no part gets one in proportion to its need. The parts then hold on every card that is large enough
for all the needs together, so a release need not know its card, and a larger one means more cache.
"""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from tritonup.repository.files import ModelFile
from tritonup.repository.model import Model
from tritonup.repository.source import ModelFolder
from tritonup.sizing.hardware import MIB
from tritonup.sizing.language import DEFAULT_SHARE, SHARE
from tritonup.sizing.needs import CONTEXT, Need, needs_of, on_each_gpu

_MOST_GPUS = 64
_STEPS = 1000
# So that retraining a small neighbour does not change a share, which would restart Triton.
_GRAIN = 64 * MIB


def divide(needs: Sequence[Need]) -> list[Need]:
    """The same needs, with shares. Models that were all written by hand are left as they are."""
    needs = [replace(need, given_share=None) for need in needs]
    if not any(need.added for need in needs):
        return needs
    shares: dict[tuple[str, int], float] = {}
    for placed in on_each_gpu(needs, min(max(need.least_gpus for need in needs), _MOST_GPUS)):
        for key, share in _divide_one(placed).items():
            shares[key] = min(share, shares.get(key, 1))
    return [replace(need, given_share=shares.get((need.name, need.version))) for need in needs]


def _divide_one(placed: list[tuple[Need, int]]) -> dict[tuple[str, int], float]:
    if sum(count for _, count in placed) < 2:
        return {}  # vLLM's default suits a model that is alone.
    free, total, asking = 1.0, CONTEXT, {}
    for need, count in placed:
        total += count * -(-need.beside_share // _GRAIN) * _GRAIN
        if need.language and need.known and not need.language.own_share:
            asking[need.name, need.version] = need.language.within_share
            total += count * need.language.within_share
        else:
            free -= count * need.share
    if free < 1 / _STEPS:
        return {}  # The others leave nothing, and `check` names them.
    return {
        key: min(math.ceil(_STEPS * free * within / total) / _STEPS, DEFAULT_SHARE)
        for key, within in asking.items()
    }


def own_shares(needs: Sequence[Need]) -> list[str]:
    """The models that claim a share, and would be given one if they did not."""
    if not any(need.added for need in needs):
        return []
    return [n.name for n in needs if n.known and n.language and n.language.own_share]


def without_own_shares(needs: Sequence[Need]) -> list[Need]:
    return divide([need.with_values({SHARE: None}) if need.known else need for need in needs])


def with_shares(models: tuple[Model, ...], sources: Collection[ModelFolder]) -> tuple[Model, ...]:
    """The models with each given share written into their copy of `model.json`."""
    if not any(model.backend == "vllm" for model in models):
        return models
    written: dict[str, dict[str, ModelFile]] = {}
    for need in divide(needs_of(sources)):
        if need.language and need.given_share:
            path = f"{need.version}/model.json"
            text = json.dumps({**need.language.values, SHARE: need.given_share}, indent=2)
            written.setdefault(need.name, {})[path] = ModelFile.of_bytes(path, f"{text}\n".encode())
    return tuple(
        replace(model, files=tuple(written[model.name].get(f.path, f) for f in model.files))
        if model.name in written
        else model
        for model in models
    )
