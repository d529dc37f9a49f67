"""Today's code goes on with an output that a release began."""

import subprocess
import sys

import pytest

from tests.compat.releases import RELEASES, code_of
from tests.support.environment import scrubbed
from tests.tritonup.bulk.support import Mirror
from tritonup.bulk import Options, check_file, infer_file

pytestmark = pytest.mark.integration

# The last commit that wrote a phone number into a table as a number.
COMMITS = sorted({*RELEASES, "21cbc37"})
INPUTS = {
    "in.csv": "id,Review,error\n+491701,+1,x\n2,,\n3,=é,\n4,last,\n",
    "in.jsonl": '{"review": "+1", "n": [1]}\n{\n{"review": "=é"}\n{"review": "last"}\n',
}
OUTPUTS = [(name, f"{name}.out{suffix}") for name in INPUTS for suffix in (".csv", ".jsonl")]
OPTIONS = {"columns": {"text": ["review"]}, "parameters": {"seed": 1}}
PROGRAM = f"""
import sys
sys.path.insert(0, sys.argv[1])
from tests.tritonup.bulk.support import Mirror
import tritonup.bulk as bulk
assert bulk.__file__.startswith(sys.argv[1])
for source, target in {OUTPUTS!r}:
    bulk.infer_file(Mirror(), "m", source, target, bulk.Options(**{OPTIONS!r}))
"""


@pytest.mark.parametrize("commit", COMMITS)
def test_a_stopped_run_of_a_release_resumes(tmp_path, commit):
    for name, content in INPUTS.items():
        (tmp_path / name).write_text(content, "utf-8")
    command = [sys.executable, "-I", "-c", PROGRAM, code_of(commit)]
    subprocess.run(command, cwd=tmp_path, env=scrubbed(), check=True, timeout=300)

    for source, target in ((tmp_path / one, tmp_path / other) for one, other in OUTPUTS):
        whole, client = target.read_bytes(), Mirror()
        target.write_bytes(whole[:-6])
        found = check_file(client.signature("m"), "m", source, target, Options(**OPTIONS))
        done = infer_file(client, "m", source, target, Options(**OPTIONS))

        assert (found.done, done.resumed, done.done, done.failed) == (3, 3, 4, 1)
        assert [request["text"].tolist() for request in client.requests] == [[[b"last"]]]
        assert target.read_bytes() == whole
