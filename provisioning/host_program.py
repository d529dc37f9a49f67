"""Run one of the Python programs among the templates on a host, with JSON both ways."""

import json
import shlex
from typing import Any

from provisioning import templates
from provisioning.key_values import KeyValues
from provisioning.remote import Remote
from tritonup.commands import tail
from tritonup.errors import DeployError


def call(
    remote: Remote, program: str, command: str, *arguments: Any, doing: str, timeout: float = 300
) -> Any:
    """What the function `command` of `program` returns. The host keeps no copy of it."""
    start = "import json, sys; code, *call = json.load(sys.stdin); exec(code)"
    sent = json.dumps([templates.render(program), command, arguments])
    finish = "print('result=' + json.dumps(globals()[call[0]](*call[1])))"
    script = f"python3 -I -S -X utf8 -c {shlex.quote(f'{start}; {finish}')}"
    done = remote.run(script, doing=doing, stdin=sent, timeout=timeout, check=False)
    if done.code:
        raise DeployError(f"Could not {doing}:\n{tail(done.stderr, 1)}")
    return json.loads(KeyValues(done.stdout).first("result"))
