"""Check that the models are right and fast on this computer's GPU.

The models have the real shapes and random weights, so a host with no network needs only a kit.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu import apart, kit

_SPEED = ("text", "images", "llama")
_PARTS = ("correctness", *_SPEED)
_EXITS = (
    "It exits with 1 if a check fails or a row could not be measured, with 2 if it cannot start, "
    "and with 3 if all that is wrong is a missed target."
)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__, epilog=_EXITS)
    parts = f"{', '.join(_PARTS)}, or speed for the last three; by default all"
    parser.add_argument("parts", nargs="*", metavar="PART", help=parts)
    parser.add_argument("--pack", type=Path, metavar="FILE", help="write a kit, and check nothing")
    parser.add_argument("--kit", type=Path, metavar="FILE", help="run from a kit, with no network")
    parser.add_argument(
        "--rehearse", action="store_true", help="small models, with the CPU in the GPU's place"
    )
    parser.add_argument(
        "--seconds", type=int, default=480, help="the time it may take once all is installed (480)"
    )
    parser.add_argument("--unpacked", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    asked = {*given.parts, *_SPEED * ("speed" in given.parts)} - {"speed"} or {*_PARTS}
    if unknown := asked - {*_PARTS}:
        parser.error(f"there is no part {min(unknown)}; choose from {parts}")
    chosen = [part for part in _PARTS if part in asked]
    apart.unwind_on_signals()
    try:
        return _start(given, chosen)
    except KeyboardInterrupt:
        return 130
    except (Exception, SystemExit) as error:  # What fails later becomes a row of the table.
        parser.exit(2, f"error: {apart.explain(error)}\n")


def _start(given: argparse.Namespace, parts: list[str]) -> int:
    if given.pack:
        print("Packing takes a few minutes.", flush=True)
        print(f"{given.pack} has {kit.pack(given.pack) / 1e6:.1f} MB")
        return 0
    if given.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as folder:
        if given.kit:
            options = [*parts, *["--rehearse"] * given.rehearse]
            return kit.run(given.kit, Path(folder), options, given.seconds)
        # On an offline host, these need the kit's packages.
        from benchmarks.gpu.parts import run_parts
        from tritonup.targets.local.runtime import has_gpu

        if not given.rehearse and not has_gpu():
            raise SystemExit(
                "`nvidia-smi -L` shows no GPU. To try this on the CPU, add --rehearse."
            )
        options = {"rehearse": given.rehearse, "seconds": given.seconds}
        return run_parts(parts, Path(folder), given.unpacked, **options)


if __name__ == "__main__":
    sys.exit(main())
