"""Version folders and the version policy."""

import re

from tritonup.check.report import ModelFindings
from tritonup.repository.findings import quoted
from tritonup.repository.versions import other_folders, served_versions, stray_versions


def check_versions(report: ModelFindings, *, needs_file: bool) -> None:
    source, policy = report.source, report.config.version_policy
    if not source.versions:
        return
    served, strays = served_versions(source), stray_versions(source)
    for name, version in strays.items():
        fatal = needs_file and version in served and version not in source.versions
        report.in_file(
            "error" if fatal else "warning",
            name,
            f"Triton takes this folder for version {version}, and then looks in `{version}/`.",
            "Rename it to a plain number, or to a name that starts with a letter.",
        )
    for name in other_folders(source):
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
