"""Instance groups, apart from the hardware that they will find."""

import re
from typing import Any

from tritonup.check.report import ModelFindings

_MANY = 64


def check_instances(report: ModelFindings) -> None:
    config, backend = report.config, report.source.backend
    if config.HasField("ensemble_scheduling"):
        return
    for index, group in enumerate(config.instance_group):
        where = ("instance_group", index)
        if group.kind not in group.Kind.values():
            report.error(
                (*where, "kind"), f"There is no kind {group.kind}.", "Use KIND_GPU or KIND_CPU."
            )
        elif group.gpus and group.kind in (group.KIND_CPU, group.KIND_MODEL):
            cause = f"A {group.Kind.Name(group.kind)} group cannot list `gpus`."
            report.error((*where, "gpus"), cause, "Remove `gpus`, or use KIND_GPU.")
        elif group.kind == group.KIND_GPU and min(group.gpus, default=0) < 0:
            cause = f"There is no GPU {min(group.gpus)}."
            report.error((*where, "gpus"), cause, "GPUs count from 0. Remove `gpus` to use all.")
        if backend == "tensorrt" and group.kind in (group.KIND_CPU, group.KIND_MODEL):
            report.error((*where, "kind"), "TensorRT runs only on a GPU.", "Use KIND_GPU.")
        if group.profile and backend:
            _check_profiles(report, index, group)
        if group.count < 0:
            cause = f"Triton ignores a `count` of {group.count}."
            report.warn((*where, "count"), cause, "Use 1 or more.")
        elif group.count > _MANY:
            cause = f"Each of the {group.count:,} instances loads its own copy of the model."
            report.warn((*where, "count"), cause, "Use fewer, with `dynamic_batching`.")
    if config.instance_group and all(group.passive for group in config.instance_group):
        cause = "Every instance is passive, so none takes requests."
        report.warn(("instance_group", 0, "passive"), cause, "Remove `passive`.")


def _check_profiles(report: ModelFindings, index: int, group: Any) -> None:
    where = ("instance_group", index, "profile")
    if report.source.backend != "tensorrt" and report.config.platform != "tensorrt_plan":
        report.error(where, "Only TensorRT has optimization profiles.", "Remove `profile`.")
    elif not all(re.match(r"\s*\+?[0-9]", profile) for profile in group.profile):
        report.error(where, "A profile is named by its index.", 'Write, for example, `"0"`.')
