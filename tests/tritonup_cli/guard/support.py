import json
import os
import subprocess
from contextlib import contextmanager

from tests.tritonup.guard.support import until


def as_json(project, *arguments, code=0, **options):
    result = project.tritonup(*arguments, "--json", check=False, **options)
    assert result.code == code, result.output
    return json.loads(result.stdout)


def import_state(project, stack, outputs, *resources):
    """Give the stack the state that an `up` leaves. A resource is its type, id and properties."""
    prefix, root = f"urn:pulumi:{stack}::{project.name}::", "pulumi:pulumi:Stack"
    listed = [
        {"urn": f"{prefix}{root}::{project.name}-{stack}", "type": root, "outputs": outputs},
        *(
            {"urn": f"{prefix}{kind}::r{n}", "type": kind, "custom": True, "id": str(identifier)}
            | {"inputs": properties, "outputs": properties}
            for n, (kind, identifier, properties) in enumerate(resources)
        ),
    ]
    state = {"version": 3, "deployment": {"resources": listed}}
    project.pulumi("stack", "import", "--stack", stack, input=json.dumps(state))


def states(report):
    """What `reap --json` says of each server, by the droplet's id or the endpoint's name."""
    names = {one["server"].split()[1]: one for one in report["servers"]}
    return {int(n) if n.isdigit() else n: (one["state"], one["cause"]) for n, one in names.items()}


@contextmanager
def receiving(project, *arguments, env):
    """Runs `tritonup alerts`, and yields its address and its log. It ends by being killed."""
    log = project.workdir / f"alerts-{os.urandom(4).hex()}.log"
    command = ["tritonup", "alerts", "--listen", "127.0.0.1:0", *arguments]
    with log.open("w") as file:
        process = subprocess.Popen(
            command, cwd=project.path, env=project.env | env, stdout=file, stderr=file
        )
    try:
        until(lambda: "Listening" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield log.read_text().split(" at ")[1].split()[0].rpartition("/")[0], log.read_text
    finally:
        process.kill()
        process.wait()
