"""A Python model that works as it stands, for the user to change."""

from pathlib import Path

from tritonup.add.config import Tensor, write_config
from tritonup.add.draft import Draft, json_file, lines_file
from tritonup.repository.config import CONFIG
from tritonup.repository.sample import SAMPLE


def draft_python(name: str) -> Draft:
    config = write_config(
        "python",
        [Tensor("text", "TYPE_STRING", [1])],
        [Tensor("length", "TYPE_INT32", [1])],
        max_batch_size=32,
        comment="The code is in 1/model.py. Keep these tensors in step with it.",
    )
    files = {
        CONFIG: config,
        "1/model.py": Path(__file__).with_name("model.py.in").read_text("utf-8").encode(),
        "requirements.txt": lines_file(["# The packages that model.py imports.", "numpy"]),
        SAMPLE: json_file({"inputs": {"text": "Hello, Triton"}}),
    }
    note = (
        f"It counts a text's characters. Put your own code in 1/model.py, and change {CONFIG} "
        f"and {SAMPLE} to match."
    )
    return Draft(name, "a Python model", files, (note,))
