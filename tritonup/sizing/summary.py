"""The models' needs and the cheapest machines, in words."""

from collections.abc import Sequence
from pkgutil import resolve_name

from tritonup.repository.findings import printable, quoted
from tritonup.sizing.fit import Offer, cheapest, holds
from tritonup.sizing.hardware import GIB, Catalogue, Gpus, in_gib
from tritonup.sizing.language import SHARE
from tritonup.sizing.needs import CONTEXT, Need, on_each_gpu
from tritonup.sizing.shares import own_shares, without_own_shares
from tritonup.targets import CLOUDS, Cloud

_MOST_LISTED = 20


def catalogue_of(cloud: Cloud | None) -> Catalogue | None:
    return resolve_name(cloud.machines)() if cloud and cloud.machines else None


def summarise(needs: Sequence[Need], gpus: Gpus | None, title: str = "GPU memory") -> list[str]:
    """A line for each model, their sum, and a line for each cloud. `gpus` are the stack's."""
    counted = [need for need in needs if need.enough]
    if not counted:
        return []
    counted.sort(key=lambda need: -need.enough * _instances(need))
    width = min(max(len(need.name) for need in counted), 40)
    lines = [f"  {need.name:<{width}}  {_figures(need)}" for need in counted[:_MOST_LISTED]]
    if more := counted[_MOST_LISTED:]:
        lines.append(f"  and {len(more)} smaller ones")
    lines = [f"{title}, estimated:", *lines]
    if unknown := [need.name for need in counted if not need.known]:
        lines.append(f"No machine is named, since the size of {quoted(unknown)} is not known.")
    else:
        catalogues = filter(None, map(catalogue_of, CLOUDS.values()))
        lines += [_together(counted, gpus), *(_cheapest(counted, one) for one in catalogues)]
    return list(map(printable, lines))


def name_offer(offer: Offer, catalogue: Catalogue) -> str:
    """Such as "gpu-h100x1-80gb ($4.41 an hour)"."""
    where = f" in {catalogue.priced_in}" * bool(catalogue.priced_in)
    words = f"{offer.machine.name} (${offer.machine.hourly_usd:.2f} an hour{where})"
    if offer.spread:
        words += f', with `"tensor_parallel_size": {offer.over}` for {quoted(offer.spread)}'
    return words


def _instances(need: Need) -> int:
    return max(need.copies(min(need.least_gpus, 64)).values(), default=1)


def _figures(need: Need) -> str:
    if not need.known:
        return "size unknown"
    language, count = need.language, _instances(need)
    weights, cache = (language.weights, language.cache) if language else (need.weights, 0)
    parts = [f"weights {_gib(weights)}"]
    if language and language.unpacks and language.shape.parameters:
        parts[0] += f" (unpacked from {_gib(language.shape.weight_bytes)})"
    if language and cache:
        tokens = "" if language.fixed_cache else f" for {language.tokens:,} tokens"
        parts.append(f"KV cache {_gib(cache)}{tokens}")
    elif language:
        parts.append("KV cache unknown")
    parts.append(f"overhead {_gib(need.enough - weights - cache)}")
    words = f"{in_gib(need.enough * count):>9}: {f'{count} instances, each ' * (count > 1)}"
    words += ", ".join(parts)
    if language and language.gpus > 1:
        words += f", on each of {language.gpus} GPUs"
    if language and language.shape.guessed:
        words += " (a guess)"
    if language and not need.given_share and not language.fixed_cache:
        words += f"; it claims {need.share:.0%} of the card"
    return words


def _gib(size: int) -> str:
    """Rounded up where it would show as nothing."""
    return f"{size / GIB:,.1f}" if size > GIB // 10 else f"{max(size / GIB, 0.01):.2f}"


def _together(needs: Sequence[Need], gpus: Gpus | None) -> str:
    count = gpus.count if gpus else min(max(need.least_gpus for need in needs), 64)
    each = list(on_each_gpu(needs, count))
    enough = CONTEXT + max(sum(need.enough * n for need, n in placed) for placed in each)
    words = f"With Triton's own {in_gib(CONTEXT)}, that is {in_gib(enough)}."
    if not gpus or any(need.least_gpus > gpus.count for need in needs):
        return words
    card = f"the stack's {gpus.card} ({in_gib(gpus.bytes_each)})"
    if holds(needs, gpus):
        return f"{words} It fits {card}."
    words += f" It is too much for {card}"
    if (names := own_shares(needs)) and holds(without_own_shares(needs), gpus):
        return f"{words}, unless you remove `{SHARE}` from {quoted(names)}."
    return f"{words}{', given the shares that models claim' * (enough <= gpus.bytes_each)}."


def _cheapest(needs: Sequence[Need], catalogue: Catalogue) -> str:
    if not (offer := cheapest(needs, catalogue)):
        return f"No {catalogue.title} size that tritonup knows holds them."
    vllm = not catalogue.has_vllm and any(need.language for need in needs)
    image = ", given an image with vLLM" * vllm
    return f"The cheapest on {catalogue.title} is {name_offer(offer, catalogue)}{image}."
