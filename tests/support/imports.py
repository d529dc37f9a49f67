"""What the Python processes of one Pulumi command import and start."""

import os
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

SLOW = {
    *("aiohttp", "boto3", "cryptography", "fabric", "filelock", "gevent", "huggingface_hub"),
    *("jinja2", "numpy", "paramiko", "pulumi_aws", "pulumi_digitalocean", "pulumi_kubernetes"),
    *("pydantic", "requests", "rich", "stamina", "tokenizers", "torch"),
}
# Written as it happens, since Pulumi kills its providers.
_WITNESS = """
import os, sys

command = " ".join(sys.orig_argv)
parts = {"python-exec": "program", "pulumi.dynamic": "providers"}
if part := next((parts[key] for key in parts if key in command), None):
    log = open(os.path.join(os.path.dirname(__file__), part + ".log"), "a", buffering=1)

    class Finder:
        def find_spec(self, name, path, target=None):
            log.write(f"import {name}\\n")

    def note(event, arguments):
        if event == "subprocess.Popen":
            program, *words = map(str, arguments[1])
            log.write(f"run {' '.join([os.path.basename(program), *words[:2]])}\\n")

    sys.meta_path.insert(0, Finder())
    sys.addaudithook(note)
"""


class Witnessed:
    """`slow` and `ran` are by part: `program` or `providers`. They fill when the block ends."""

    def __init__(self, folder):
        paths = filter(None, (folder, os.environ.get("PYTHONPATH")))
        self.env = {"PYTHONPATH": os.pathsep.join(paths)}
        self.slow, self.ran = {}, defaultdict(list)


@contextmanager
def witnessed():
    """Give the command the `env` of what this yields."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(_WITNESS)
        yield (seen := Witnessed(folder))
        for log in Path(folder).glob("*.log"):
            events = [line.split(" ", 1) for line in log.read_text().splitlines()]
            seen.slow[log.stem] = SLOW & {what for kind, what in events if kind == "import"}
            seen.ran[log.stem] = sorted(what for kind, what in events if kind == "run")
