"""What batching gains on the local target: `.venv/bin/python -m benchmarks.serving`.

Both sides of each ratio run in one Triton, in turns. Exits with 1 if a target is missed.
"""

import re
import secrets
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.load import Result, measure
from benchmarks.workloads import reviews, stories
from tests.support.triton import free_ports
from tritonup.local import ports
from tritonup.local.server import Launch, LocalServer
from tritonup.repository import build_release

EXAMPLES = Path(__file__).parents[1] / "model_repository"
MODELS = ("linear_regression_model", "sentiment", "smollm", "unbatched")
CLIENTS = 32
ROUNDS = 3


@contextmanager
def serve() -> Iterator[str]:
    """The example models, and `unbatched`: a copy of `sentiment` without dynamic batching."""
    server, port = LocalServer(f"benchmark-{secrets.token_hex(4)}"), free_ports()
    with tempfile.TemporaryDirectory() as folder:
        repository = Path(shutil.copytree(EXAMPLES, Path(folder, "models")))
        for source in EXAMPLES.glob("sentiment*"):
            copy = repository / source.name.replace("sentiment", "unbatched")
            config = Path(shutil.copytree(source, copy), "config.pbtxt")
            renamed = config.read_text().replace('"sentiment', '"unbatched')
            config.write_text(re.sub(r"dynamic_batching \{.*?\}", "", renamed, flags=re.DOTALL))
        try:
            progress = partial(print, file=sys.stderr)
            server.deploy(build_release(repository, MODELS), Launch(port), progress)
            yield f"{ports.urls(port)['httpUrl']}/v2/models"
        finally:
            server.destroy()


def compare(
    title: str, target: float, batched: Callable[[], Result], single: Callable[[], Result]
) -> bool:
    """Print the round with the median ratio, and say whether it meets the target."""
    batched()  # The first pass at each size compiles kernels.
    rounds = [(batched(), single()) for _ in range(ROUNDS)]
    ratios = [many.rate / one.rate for many, one in rounds]
    ratio = statistics.median_low(ratios)
    many, one = rounds[ratios.index(ratio)]
    print(
        f"{title}\n  {many.rate:.0f} against {one.rate:.0f} a second; "
        f"p95 {many.p95_ms:.0f} against {one.p95_ms:.0f} ms\n"
        f"  {ratio:.1f} times ({min(ratios):.1f} to {max(ratios):.1f}); "
        f"the target, {target:g}, is {'met' if ratio >= target else 'MISSED'}",
        flush=True,
    )
    return ratio >= target


def main() -> int:
    with serve() as url:
        generate = partial(measure, f"{url}/smollm/generate", work=lambda a: a["num_output_tokens"])
        met = [
            compare(
                f"smollm tokens, {CLIENTS} clients against one",
                8,
                partial(generate, stories(3 * CLIENTS, (32, 96)), clients=CLIENTS),
                partial(generate, stories(3, (32, 96)), clients=1),
            )
        ]
        for label, sentences in (("one sentence", (1, 1)), ("one to four sentences", (1, 4))):
            texts = reviews(640, sentences)
            met.append(
                compare(
                    f"sentiment texts of {label}, {CLIENTS} clients, batching on against off",
                    3,
                    partial(measure, f"{url}/sentiment/infer", texts, clients=CLIENTS),
                    partial(measure, f"{url}/unbatched/infer", texts[:256], clients=CLIENTS),
                )
            )
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
