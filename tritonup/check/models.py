"""Run every check that needs no target, on each model in turn."""

from collections import defaultdict
from dataclasses import dataclass

from tritonup.check.batching import check_batching
from tritonup.check.ensemble_graph import check_ensemble_graph
from tritonup.check.ensemble_members import Member, check_members
from tritonup.check.identity import check_identity
from tritonup.check.instances import check_instances
from tritonup.check.model_files import ModelContents, check_model_files, expected_names
from tritonup.check.packages import unread_lists
from tritonup.check.report import ModelFindings
from tritonup.check.sequences import check_sequences
from tritonup.check.stray_files import check_stray_files
from tritonup.check.tensors import check_tensors
from tritonup.check.versions import check_versions
from tritonup.check.warmup import check_warmup
from tritonup.repository.config import composed
from tritonup.repository.selection import Selection
from tritonup.repository.versions import served_versions


@dataclass(frozen=True)
class Checked:
    """A model's findings so far, and what the checks of its fit need."""

    report: ModelFindings
    contents: ModelContents
    served: list[int]


def check_models(selection: Selection) -> list[Checked]:
    fed: dict[str, set[str]] = defaultdict(set)
    for source in selection.sources.values():
        for step in source.config.ensemble_scheduling.step:
            fed[composed(step.model_name)].update(step.input_map)
    members: dict[str, Member] = {}
    checked = []
    for name, source in selection.sources.items():
        report, served = ModelFindings(source), served_versions(source)
        report.fed = fed[name]
        check_identity(report)
        check_versions(report, needs_file=bool(expected_names(source)))
        contents = check_model_files(report, served)
        signature = contents.signature
        check_tensors(report, completed=contents.completed, open_ended=not signature.complete)
        check_batching(report, completed=signature.max_batch_size is None)
        check_sequences(report)
        check_instances(report)
        check_warmup(report, signature)
        if source.config.HasField("ensemble_scheduling"):
            check_ensemble_graph(report)
            signature = check_members(report, signature, members)
        check_stray_files(report, contents)
        report.findings += unread_lists(source)
        members[name] = Member(signature, served)
        checked.append(Checked(report, contents, served))
    return checked
