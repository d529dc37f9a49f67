"""Version folders and the version policy."""

import re

from tritonup.check.report import ModelFindings
from tritonup.repository.findings import quoted
from tritonup.repository.source import ModelFolder

# Triton reads a version from the start of a folder's name, so `2_old` is version 2.
_LEADING_NUMBER = re.compile(r"(?!0.)\s*([-+]?[0-9]{1,18})")


def served_versions(source: ModelFolder) -> list[int]:
    """The versions that Triton would try to load."""
    found = sorted({*source.versions, *_strays(source).values()})
    policy = source.config.version_policy
    if not source.document.sure("version_policy") or not source.config.HasField("version_policy"):
        return found[-1:]
    if policy.HasField("specific"):
        return [version for version in found if version in policy.specific.versions]
    if policy.HasField("latest"):
        return found[max(len(found) - policy.latest.num_versions, 0) :]
    return found


def check_versions(report: ModelFindings, *, needs_file: bool) -> None:
    source, policy = report.source, report.config.version_policy
    if not source.versions:
        return
    served, strays = served_versions(source), _strays(source)
    for name, version in strays.items():
        fatal = needs_file and version in served and version not in source.versions
        report.in_file(
            "error" if fatal else "warning",
            name,
            f"Triton takes this folder for version {version}, and then looks in `{version}/`.",
            "Rename it to a plain number, or to a name that starts with a letter.",
        )
    for name in _other_folders(source):
        if name not in strays and re.fullmatch(r"(?i:v|version)?[ _-]?[0-9][0-9.]*", name):
            cause = "Triton ignores this folder: a version is a plain number, with no leading zero."
            report.in_file("warning", name, cause, "Rename it, if it should be served.")

    have = f"The folders are {quoted(source.versions)}."
    missing = sorted(set(policy.specific.versions) - set(served))
    if policy.HasField("latest") and not served:
        where = ("version_policy", "latest", "num_versions")
        report.error(where, "The version policy serves no version.", "Set `num_versions: 1`.")
    elif policy.HasField("specific") and (missing or not served):
        report.add(
            "warning" if served else "error",
            ("version_policy", "specific", "versions"),
            f"The policy names version {quoted(missing)}, which has no folder."
            if missing
            else "The policy names no version.",
            f"{have} Name one of them.",
        )


def _other_folders(source: ModelFolder) -> list[str]:
    carried = {path.partition("/")[0] for path in source.listing.files if "/" in path}
    return sorted(carried - set(map(str, source.versions)))


def _strays(source: ModelFolder) -> dict[str, int]:
    matches = {name: _LEADING_NUMBER.match(name) for name in _other_folders(source)}
    return {name: int(match[1]) for name, match in matches.items() if match}
