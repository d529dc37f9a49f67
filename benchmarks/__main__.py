"""Serving speed against peers and baselines. Exits with 1 if a target is missed."""

import argparse
import signal
import sys

from benchmarks.batching import batching
from benchmarks.commands import bulk, job, tune
from benchmarks.front import front_chat, front_embeddings
from benchmarks.gateway import door, nginx
from benchmarks.language import smollm
from benchmarks.laptop import llama_cpp, llama_cpp_crowd, llama_cpp_q8, llama_cpp_shipped, prefixes
from benchmarks.llama_cpp import require_programs
from benchmarks.ours import deployed
from benchmarks.sentiment import bare, peers
from benchmarks.tasks import classification, embedding, encode, released, reranking

_NEED_LLAMA_CPP = {
    llama_cpp: {"smollm32"},
    llama_cpp_crowd: {"smollm32"},
    llama_cpp_shipped: {"smollm"},
    llama_cpp_q8: {"smollm"},
}
# Each row, with the models that it needs.
_MODELS = {
    embedding: {"embed"},
    reranking: {"rerank"},
    classification: {"sentiment"},
    encode: {"embed"},
    released: {"sentiment", "released"},
    front_chat: {"smollm"},
    front_embeddings: {"embed"},
    peers: {"sentiment"},
    bare: {"sentiment"},
    smollm: {"smollm"},
    prefixes: {"smollm", "forgetful"},
    nginx: {"sentiment"},
    door: {"sentiment"},
    bulk: {"sentiment"},
    job: {"sentiment"},
    tune: {"unbatched"},
    batching: {"sentiment", "smollm", "unbatched"},
    **_NEED_LLAMA_CPP,
}
ROWS = {row.__name__: row for row in _MODELS}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; by default all")
    names = parser.parse_args().rows or list(ROWS)
    if unknown := [name for name in names if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(ROWS)}")
    if any(ROWS[name] in _NEED_LLAMA_CPP for name in names):
        require_programs()
    for ending in (signal.SIGTERM, signal.SIGHUP):  # So that no server is left behind.
        signal.signal(ending, signal.default_int_handler)
    with deployed({model for name in names for model in _MODELS[ROWS[name]]}) as ours:
        met = [ROWS[name](ours) for name in names]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
