"""Every check, in an order in which none spoils the next."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.gpu import memory
from benchmarks.gpu.checks import answers, metrics, out_of_memory
from benchmarks.gpu.checks.deployment import Deployment
from benchmarks.gpu.checks.table import Check, NotRun, Verdict, attempt
from benchmarks.gpu.repository import COMPARED, NO_GPU_PATH


def run_checks(deployment: Deployment) -> Iterator[Check]:
    def needs_gpu(check: Callable[..., Verdict], *arguments: object) -> Verdict:
        """A rehearsal runs it all the same, so that its code cannot rot."""
        verdict = check(deployment, *arguments)
        if deployment.rehearsal:
            raise NotRun(f"a rehearsal has no GPU, and found: {verdict[1]}")
        return verdict

    yield attempt("the GPU", partial(needs_gpu, memory.names_the_card))
    for model in COMPARED:
        yield attempt(f"{model} answers", partial(answers.compare, deployment, model))
    for task, why in NO_GPU_PATH.items():
        yield Check(f"{task} answers", why, None)
    yield attempt("status", partial(needs_gpu, metrics.status_reads))
    yield attempt("dashboard", partial(needs_gpu, metrics.dashboard_reads))
    for name, model in out_of_memory.MODELS.items():
        yield attempt(f"{name} out of memory", partial(out_of_memory.recovers, deployment, model))
    for model in COMPARED:  # Last, since to measure a model may be to unload it.
        yield attempt(f"{model} memory", partial(needs_gpu, memory.within_prediction, model))
