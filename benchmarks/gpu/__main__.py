"""Check that each backend and each task is right on this computer's GPU. Exits with 1 if not.

The models have the real shapes and random weights, so a host with no network needs only a kit.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu import kit


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--pack", type=Path, metavar="FILE", help="write a kit, and check nothing")
    parser.add_argument("--kit", type=Path, metavar="FILE", help="run from a kit, with no network")
    parser.add_argument(
        "--rehearse", action="store_true", help="small models, with the CPU in the GPU's place"
    )
    parser.add_argument("--unpacked", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.pack:
        print(f"{given.pack} has {kit.pack(given.pack) / 1e6:.1f} MB")
        return 0
    with tempfile.TemporaryDirectory() as folder:
        if given.kit:
            return kit.run(given.kit, Path(folder), ["--rehearse"] * given.rehearse)
        from benchmarks.gpu.correctness import check_all  # An offline host has this from the kit.

        return 0 if check_all(Path(folder), given.unpacked, rehearse=given.rehearse) else 1


if __name__ == "__main__":
    sys.exit(main())
