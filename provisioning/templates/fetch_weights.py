"""Runs in the image or on the host: downloads what is read of each model in `wanted.json`."""

import json
import sys
from pathlib import Path

from engine_download import download  # type: ignore[import-not-found]  # Sent along.
from gguf_files import NoSuchFile, on_hub  # type: ignore[import-not-found]  # Sent along.
from huggingface_hub import errors, hf_hub_download, list_repo_files

SMALL = (".json", ".txt", ".model", ".jinja", ".tiktoken")
REFUSALS = (
    NoSuchFile,
    errors.EntryNotFoundError,
    errors.RepositoryNotFoundError,
    errors.RevisionNotFoundError,
)


def fetch(name: str, revision: "str | None", with_weights: bool = True) -> None:
    if quantized := on_hub(name):
        quantized.download(revision)
        return
    # Many repositories hold their weights in several forms, and the others in folders.
    files = [file for file in list_repo_files(name, revision=revision) if "/" not in file]
    for start, end in (("model", ".safetensors"), ("", ".safetensors"), ("pytorch_model", ".bin")):
        if weights := [file for file in files if file.startswith(start) and file.endswith(end)]:
            break
    for file in [file for file in files if file.endswith(SMALL)] + weights * with_weights:
        hf_hub_download(name, file, revision=revision)


def fetch_exact(name: str, kind: str, commit: str, file: str) -> None:
    hf_hub_download(name, file, repo_type=kind, revision=commit)


if __name__ == "__main__":
    wanted = json.loads(Path(__file__).with_name("wanted.json").read_text())
    ways = {"vllm": fetch, "engine": download, "exact": fetch_exact}
    for get, (name, *how) in [(ways[kind], each) for kind in ways for each in wanted[kind]]:
        try:
            if not Path(name).exists():
                get(name, *how)
        except errors.LocalEntryNotFoundError:  # The Hub did not answer, which is no refusal.
            raise
        except (*REFUSALS, errors.HfHubHTTPError) as error:
            # To a stranger, the Hub says no more than 401 of a private model.
            if not isinstance(error, REFUSALS) and error.response.status_code != 401:
                raise
            print(f"refused={name}")
            sys.exit(3)
