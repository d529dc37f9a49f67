"""Runs in the image: downloads what vLLM reads of each model in `wanted.json`."""

import json
import sys
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, list_repo_files

SMALL = (".json", ".txt", ".model", ".jinja", ".tiktoken")


def fetch(name: str, revision: "str | None") -> None:
    # Many repositories hold their weights in several forms, and the others in folders.
    files = [file for file in list_repo_files(name, revision=revision) if "/" not in file]
    for start, end in (("model", ".safetensors"), ("", ".safetensors"), ("pytorch_model", ".bin")):
        if weights := [file for file in files if file.startswith(start) and file.endswith(end)]:
            break
    for file in [file for file in files if file.endswith(SMALL)] + weights:
        hf_hub_download(name, file, revision=revision)


if __name__ == "__main__":
    for name, revision in json.loads(Path(__file__).with_name("wanted.json").read_text()):
        try:
            if not Path(name).exists():
                fetch(name, revision)
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
            print(f"refused={name}")
            sys.exit(3)
