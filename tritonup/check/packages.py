"""Requirements that cannot hold together: a release's models share one Python environment."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tritonup.repository.findings import Finding
from tritonup.repository.requirements import RequirementLine, parse_requirement
from tritonup.repository.source import ModelFolder

# An image keeps its own version of these, whatever the models ask for.
_THE_IMAGES = ("numpy", "torch", "vllm")
_STRAY = re.compile(r"([0-9]+/)?(?!requirements\.txt$)(?i:requ?ire?ments?(\.txt){1,2})")


def conflicts(sources: Iterable[ModelFolder], *, together: bool) -> Iterator[Finding]:
    """`together` says that the models are known to share a release."""
    first_of: dict[str, RequirementLine] = {}
    for source in sources:
        for line in source.requirements:
            first_of.setdefault(line.text, line)
    wishes: dict[str, list[tuple[Requirement, RequirementLine]]] = defaultdict(list)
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
        version, pin = max(pins, key=lambda pin: "+" in pin[0], default=("", None))
        for wish, line in group:
            other = pin or _starts_above(wish, group)
            if other and not (pin and wish.specifier.contains(version, prereleases=True)):
                yield Finding(
                    "error" if together and name not in _THE_IMAGES else "warning",
                    line.file,
                    line.number,
                    f"`{wish}` conflicts with `{other.text}` at {other.file}:{other.number}.",
                    "Make them agree: models that are deployed together share their packages.",
                )


def _starts_above(
    wish: Requirement, group: list[tuple[Requirement, RequirementLine]]
) -> RequirementLine | None:
    """A line whose least version is past the most that `wish` allows."""
    for most in (spec for spec in wish.specifier if spec.operator in ("<", "<=")):
        for other, line in group:
            for least in (spec for spec in other.specifier if spec.operator in (">", ">=", "~=")):
                meet = most.operator == "<=" and least.operator != ">"
                low, high = Version(least.version), Version(most.version)
                if low > high or (low == high and not meet):
                    return line
    return None


def unread_lists(source: ModelFolder) -> Iterator[Finding]:
    """Lists of packages that a Python model with none of its own may be counting on."""
    if source.backend != "python" or source.requirements:
        return
    strays = [source.folder / path for path in source.listing.files if _STRAY.fullmatch(path)]
    if (shared := source.folder.parent / "requirements.txt").is_file():
        strays.append(shared)
    for path in strays:
        fix = "List a model's packages in `requirements.txt`, beside its config.pbtxt."
        yield Finding("warning", path, None, "Nothing installs the packages in this file.", fix)
