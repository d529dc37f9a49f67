"""Requirements that cannot hold together: a release's models share one Python environment."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tritonup.repository.findings import Finding
from tritonup.repository.requirements import Line, parse_requirement
from tritonup.repository.source import Source

# An image keeps its own version of these, whatever the models ask for.
_THE_IMAGES = ("numpy", "torch", "vllm")


def conflicts(sources: Iterable[Source], *, together: bool) -> Iterator[Finding]:
    """`together` says that the models are known to share a release."""
    first_of: dict[str, Line] = {}
    for source in sources:
        for line in source.requirements:
            first_of.setdefault(line.text, line)
    wishes: dict[str, list[tuple[Requirement, Line]]] = defaultdict(list)
    for text, line in first_of.items():
        if (wish := parse_requirement(text)) and not wish.marker:
            wishes[canonicalize_name(wish.name)].append((wish, line))
    for name, group in wishes.items():
        pins = (
            (spec.version, line)
            for wish, line in group
            for spec in wish.specifier
            if spec.operator == "==" and "*" not in spec.version
        )
        # A local label, as in 2.9.0+cpu, satisfies the same pin without one.
        version, pinned = max(pins, key=lambda pin: "+" in pin[0], default=("", None))
        for wish, line in group:
            if pinned and not wish.specifier.contains(version, prereleases=True):
                yield Finding(
                    "error" if together and name not in _THE_IMAGES else "warning",
                    line.file,
                    line.number,
                    f"`{wish}` conflicts with `{pinned.text}` at {pinned.file}:{pinned.number}.",
                    "Make them agree: models that are deployed together share their packages.",
                )
