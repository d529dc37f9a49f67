"""Whether a machine holds a set of models, and the cheapest that does."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tritonup.repository.files import list_files
from tritonup.repository.release import Release
from tritonup.repository.source import read_source
from tritonup.sizing.hardware import Catalogue, Gpus, Machine
from tritonup.sizing.needs import CONTEXT, Need, needs_of, on_each_gpu
from tritonup.sizing.shares import divide

_SPLIT = "tensor_parallel_size"
_MOST_SPREAD = 4


@dataclass(frozen=True)
class Offer:
    """A machine that holds the models."""

    machine: Machine
    spread: tuple[str, ...] = ()
    """The language models that must first be split over several of its GPUs."""
    over: int = 1


def room(need: Need, card: int) -> int:
    """What a language model may fill on a card of that many bytes."""
    return card if need.language and need.language.fixed_cache else int(need.share * card)


def is_short(need: Need, card: int) -> bool:
    """Whether a language model needs more than its share."""
    return bool(need.language and need.known and need.language.within_share > room(need, card))


def asks(need: Need, card: int) -> int:
    """What an instance needs, or what it claims whatever it needs."""
    if need.given_share or not need.language:
        return need.enough
    claim = int(need.share * card) + need.beside_share
    return max(claim, need.enough) if need.language.fixed_cache else claim


def takes(need: Need, card: int) -> int:
    """What an instance is expected to use under load. vLLM fills its share with cache."""
    if need.language and not need.language.fixed_cache:
        return int(need.share * card) + need.beside_share
    return need.enough


def total(placed: Sequence[tuple[Need, int]], card: int) -> int:
    """What the models on one GPU ask of it, with Triton's own context."""
    return CONTEXT + sum(asks(need, card) * count for need, count in placed)


def is_crowded(placed: Sequence[tuple[Need, int]], card: int) -> bool:
    # A language model that is alone may claim as much as its owner dares.
    alone = len(placed) == 1 and placed[0][0].language and placed[0][1] == 1
    return not alone and total(placed, card) > card


def holds(needs: Sequence[Need], gpus: Gpus) -> bool:
    card = gpus.bytes_each
    if any(need.least_gpus > gpus.count or is_short(need, card) for need in needs):
        return False
    return not any(is_crowded(placed, card) for placed in on_each_gpu(needs, gpus.count))


def cheapest(needs: Sequence[Need], catalogue: Catalogue) -> Offer | None:
    """It skips cards without bfloat16 for a model that is served in it."""
    bfloat16 = any(need.language and need.language.wants_bfloat16 for need in needs)
    # Of two at one price, the one with more memory.
    ranked = sorted(catalogue.machines, key=lambda one: (one.hourly_usd, -one.gpus.bytes_each))
    for machine in ranked:
        if bfloat16 and not machine.gpus.has_bfloat16:
            continue
        if holds(needs, machine.gpus):
            return Offer(machine)
        for names, over, changed in _spreads(needs, machine.gpus.count):
            if holds(changed, machine.gpus):
                return Offer(machine, names, over)
    return None


def _spreads(
    needs: Sequence[Need], gpu_count: int
) -> Iterator[tuple[tuple[str, ...], int, list[Need]]]:
    """The largest language models split over more and more GPUs, which only vLLM can do."""
    languages = {n.name: n.language for n in needs if n.language and not n.language.unpacks}
    largest = sorted(languages, key=lambda name: -languages[name].weights)[:_MOST_SPREAD]
    for over in (count for count in (2, 4, 8) if count <= gpu_count):
        split = [name for name in largest if not languages[name].shape.heads % over]
        for names in (tuple(split[: index + 1]) for index in range(len(split))):
            changed = [n.with_values({_SPLIT: over}) if n.name in names else n for n in needs]
            yield names, over, divide(changed)


def predicted_bytes(release: Release, card_bytes: int, gpu_count: int = 1) -> dict[str, int]:
    """What each model's instances are expected to use of the first GPU, without Triton's own."""
    models = () if release.app else release.models
    sources = [read_source(model.folder, list_files(model.folder)) for model in models]
    predicted: Counter[str] = Counter({model.name: 0 for model in models})
    for need, count in next(on_each_gpu(divide(needs_of(sources)), gpu_count)):
        predicted[need.name] += takes(need, card_bytes) * count
    return dict(predicted)
