"""Find settings that stand where Pulumi does not read them. It skips those without a word."""

import re
from collections.abc import Iterator, Mapping, Sequence

import yaml

from tritonup.settings.parse import LIMITS, keys_of, limit_meant, setting_meant, settings_class
from tritonup.targets import TARGETS

# What Pulumi reads at the top of a stack's file, besides `config`.
_PULUMIS_OWN = ("encryptedkey", "encryptionsalt", "environment", "secretsprovider")
_LIMIT_IN_TEXT = re.compile(rf"(\w:)?\b({'|'.join(LIMITS)})\s*:")
_ADVICE = "Put it directly under `config:`, indented with ordinary spaces like the other settings."


def stray_lines(documents: Sequence[yaml.Node], project: str) -> list[tuple[int, str]]:
    """The line and the fault of each. No fault quotes a value, since that may be a secret."""
    found: list[tuple[yaml.Node, str]] = []
    for later in documents[1:]:
        if later.value:
            found.append((later, "Pulumi ignores all that follows `---`. Remove that line."))
    top = [pair for document in documents[:1] for pair in _pairs(document)]
    config = [pair for key, value in top if key.value == "config" for pair in _pairs(value)]
    in_force = {_name(key): value for key, value in config}
    inside = list(config)
    for key, value in top:
        if key.value in ("config", *_PULUMIS_OWN):
            continue
        if setting := setting_meant(_name(key)):
            found.append((key, _ignored(setting, _why_outside(key))))
        else:
            inside.append((key, value))
    target = str(getattr(in_force.get("target"), "value", "")).lower()
    has_ttl = target in TARGETS and "ttl" in keys_of(settings_class(target))
    lacks_ttl = has_ttl and "ttl" not in in_force
    for key, value in inside:
        # Elsewhere, as among a cloud's tags, a plain `ttl` is somebody else's word.
        ours = key.value.rpartition(":")[0] in ("", project)
        for place, limit in _limits_in(value, in_force, plain_ttl=ours and lacks_ttl):
            if ours or not _is_anothers_key(place, project):
                found.append((place, _ignored(limit, "it is part of the entry above it")))
    return sorted({(place.start_mark.line + 1, fault) for place, fault in found})


def _limits_in(
    root: yaml.Node, in_force: Mapping[str, yaml.Node], *, plain_ttl: bool
) -> Iterator[tuple[yaml.Node, str]]:
    waiting, seen = [root], set()
    while waiting:
        node = waiting.pop()
        if node in seen:  # An alias can lead back to its own anchor.
            continue
        seen.add(node)
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.ScalarNode):
            # Text that is not in quotes takes in each following line that is indented further.
            swallows = node.end_mark.line > node.start_mark.line and node.style not in ("'", '"')
            for namespace, word in _LIMIT_IN_TEXT.findall(node.value) if swallows else ():
                # A block of text, as in `env`, can be another program's settings.
                if namespace or word != "ttl" or not node.style:
                    yield node, word
        for key, value in _pairs(node):
            waiting.append(value)
            name, namespaced = _name(key), ":" in key.value
            limit = limit_meant(name) if namespaced else name if name in LIMITS else None
            merged = in_force.get(name) is value
            if limit and not merged and (namespaced or limit != "ttl" or plain_ttl):
                yield key, limit


def _is_anothers_key(place: yaml.Node, project: str) -> bool:
    """Such as the tag `finance:budget`. Text that has swallowed a line spans several."""
    namespace = str(place.value).rpartition(":")[0]
    one_line = place.start_mark.line == place.end_mark.line
    return one_line and namespace.lower() not in ("", project.lower(), "tritonup")


def _pairs(node: yaml.Node) -> list[tuple[yaml.ScalarNode, yaml.Node]]:
    """A map's entries, with those that `<<` merges into it."""
    if not isinstance(node, yaml.MappingNode):
        return []
    yaml.constructor.SafeConstructor().flatten_mapping(node)
    return [(key, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)]


def _name(key: yaml.ScalarNode) -> str:
    return str(key.value).rpartition(":")[2]


def _why_outside(key: yaml.ScalarNode) -> str:
    first = key.value[0]
    if first.isascii():
        return "it is not indented"
    return (
        f"it is indented with the character U+{ord(first):04X}, which YAML does not read as a space"
    )


def _ignored(setting: str, why: str) -> str:
    return f"`{setting}` would be ignored, since {why}. {_ADVICE}"
