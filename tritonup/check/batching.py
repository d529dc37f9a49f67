"""The dynamic batcher, its queues, and the other settings of the scheduler."""

from collections.abc import Sequence
from typing import Any

from tritonup.check.report import ModelFindings
from tritonup.repository.pbtxt import Where

_KEY = "dynamic_batching"
_LONG_DELAY_MICROSECONDS = 10_000_000


def check_batching(report: ModelFindings, *, completed: bool) -> None:
    config = report.config
    if config.HasField(_KEY):
        batcher = config.dynamic_batching
        check_preferred_sizes(report, (_KEY,), batcher.preferred_batch_size)
        if report.sure(_KEY):
            _check_priorities(report, batcher)
        if config.max_batch_size == 0 and report.sure("max_batch_size") and not completed:
            cause = "With a `max_batch_size` of 0, `dynamic_batching` makes no batches."
            report.warn((_KEY,), cause, "Set `max_batch_size`, and leave the batch out of `dims`.")
        if batcher.max_queue_delay_microseconds >= _LONG_DELAY_MICROSECONDS:
            cause = f"A lone request waits {batcher.max_queue_delay_microseconds / 1e6:,.0f} s."
            report.warn(
                (_KEY, "max_queue_delay_microseconds"), cause, "Lower it. It is in microseconds."
            )
    uncacheable = config.HasField("sequence_batching") or config.model_transaction_policy.decoupled
    if config.response_cache.enable and uncacheable:
        cause = "The responses of a stateful or a decoupled model cannot be cached."
        report.error(("response_cache",), cause, "Remove `response_cache`.")
    for index, control in enumerate(config.model_metrics.metric_control):
        if not (control.metric_identifier.family and control.histogram_options.buckets):
            cause = "A `metric_control` lacks its metric's `family` or its `buckets`."
            fix = "Give it both `metric_identifier { family }` and `histogram_options { buckets }`."
            report.error(("model_metrics", "metric_control", index), cause, fix)


def check_preferred_sizes(report: ModelFindings, where: Where, sizes: Sequence[int]) -> None:
    where, most = (*where, "preferred_batch_size"), report.config.max_batch_size
    if sizes and min(sizes) < 1:
        report.error(
            where, f"A batch cannot have the size {min(sizes)}.", "Use sizes of 1 or more."
        )
    if sizes and max(sizes) > most >= 0 and report.sure("max_batch_size"):
        cause = f"The preferred batch size {max(sizes)} is above the `max_batch_size` of {most}."
        report.error(where, cause, "Lower it, or raise `max_batch_size`.")


def _check_priorities(report: ModelFindings, batcher: Any) -> None:
    levels, default = batcher.priority_levels, batcher.default_priority_level
    if levels and not 1 <= default <= levels:
        cause = f"`default_priority_level` is {default}, and there are {levels} priority levels."
        report.error((_KEY, "default_priority_level"), cause, f"Set it between 1 and {levels}.")
    for level in sorted(batcher.priority_queue_policy):
        where: Where = (_KEY, "priority_queue_policy", level)
        if not levels:
            cause = "Without `priority_levels`, a `priority_queue_policy` has no effect."
            report.warn(where, cause, "Set `priority_levels`, or use `default_queue_policy`.")
        elif not 1 <= level <= levels:
            cause = f"A queue policy is for level {level}, and there are {levels} priority levels."
            report.error(where, cause, f"Use a key between 1 and {levels}.")
    if not batcher.preserve_ordering:
        return
    where = (_KEY, "preserve_ordering")
    if levels > 1:
        cause = "`preserve_ordering` allows only one priority level."
        report.error(where, cause, "Remove `preserve_ordering` or `priority_levels`.")
    policies = [batcher.default_queue_policy, *batcher.priority_queue_policy.values()]
    if any(p.default_timeout_microseconds and p.timeout_action == p.DELAY for p in policies):
        cause = "`preserve_ordering` conflicts with a queue whose `timeout_action` is DELAY."
        report.error(where, cause, "Use REJECT, or drop `preserve_ordering`.")
