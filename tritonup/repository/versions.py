"""Which of a model's versions Triton serves."""

import re

from tritonup.repository.source import ModelFolder

# Triton reads a version from the start of a folder's name, so `2_old` is version 2.
_LEADING_NUMBER = re.compile(r"(?!0.)\s*([-+]?[0-9]{1,18})")


def served_versions(source: ModelFolder) -> list[int]:
    """The versions that Triton would try to load."""
    found = sorted({*source.versions, *stray_versions(source).values()})
    policy = source.config.version_policy
    if not source.document.sure("version_policy") or not source.config.HasField("version_policy"):
        return found[-1:]
    if policy.HasField("specific"):
        return [version for version in found if version in policy.specific.versions]
    if policy.HasField("latest"):
        return found[max(len(found) - policy.latest.num_versions, 0) :]
    return found


def other_folders(source: ModelFolder) -> list[str]:
    carried = {path.partition("/")[0] for path in source.listing.files if "/" in path}
    return sorted(carried - set(map(str, source.versions)))


def stray_versions(source: ModelFolder) -> dict[str, int]:
    matches = {name: _LEADING_NUMBER.match(name) for name in other_folders(source)}
    return {name: int(match[1]) for name, match in matches.items() if match}
