"""Compare `check` with Triton on generated repositories.

A longer run than the test's: `python -m tests.tritonup.check.support.differential COUNT [SEED]`.
"""

import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.tritonup.check.support import generate
from tests.tritonup.check.support.build import findings, write
from tests.tritonup.check.support.oracle import Oracle


def case(seed):
    """What kind of case the seed makes, and its files."""
    rng = random.Random(seed)
    repository = generate.valid(rng, f"s{seed}")
    kind = rng.choices(("valid", "feature", "field", "token", "file"), (2, 6, 9, 3, 1))[0]
    for _ in range(rng.choice((1, 2, 3, 4)) if kind == "feature" else 0):
        generate.graft_a_feature(repository, rng)
    for _ in range(rng.choice((1, 1, 1, 2, 3)) if kind == "field" else 0):
        generate.change_a_field(repository, rng)
    if kind == "file":
        generate.drop_a_file(repository, rng)
    files = repository.files(rng)
    if kind == "token":
        generate.change_a_token(files, rng)
    return kind, files


def compare(oracle, workdir, seeds):
    """The count of each kind and verdict, and a description of each disagreement."""
    tally, disagreements = Counter(), []
    for seed in seeds:
        kind, files = case(seed)
        root = write(Path(workdir) / str(seed), files)
        errors = findings(root, target="local")
        refusal = oracle.refusal(root)
        if refusal and not errors:
            # Earlier seeds leave things behind, such as a rate limiter's resources.
            oracle.stop()
            refusal = oracle.refusal(root)
        if errors and not refusal:
            # Some faults are the backend's to find, and only the real one does.
            refusal = oracle.refusal(root, python=True)
        tally[kind, "refused" if refusal else "loaded"] += 1
        if bool(errors) != bool(refusal) or (kind == "valid" and refusal):
            disagreements.append(f"seed {seed}: Triton: {refusal or 'loads'}; check: {errors}")
        shutil.rmtree(root)
    return tally, disagreements


def main(count, first=0):
    with tempfile.TemporaryDirectory() as workdir:
        oracle = Oracle(Path(workdir) / "oracle")
        try:
            tally, disagreements = compare(oracle, workdir, range(first, first + count))
        finally:
            oracle.stop()
    for (kind, verdict), number in sorted(tally.items()):
        print(f"{kind}, {verdict}: {number}")
    print(*disagreements, f"{len(disagreements)} disagreements", sep="\n")
    return bool(disagreements)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
