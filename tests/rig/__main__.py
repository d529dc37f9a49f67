"""Usage: tests/rig/run [--real-aws-provider] COMMAND...
       tests/rig/run --build

Run COMMAND in a scratch project that uses the stand-ins.

--real-aws-provider   Put the real Terraform AWS provider between Pulumi and the stand-in AWS.
--build               Only fill the rig's cache.
"""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.rig import aws, projects
from tests.rig.cache import RigError
from tests.rig.rig import Rig, build, unavailable
from tests.support.environment import scrubbed


def run(command: list[str], *, real_aws_provider: bool) -> int:
    if "/" in command[0] and Path(command[0]).exists():
        command[0] = str(Path(command[0]).absolute())
    with Rig() as rig, rig.slot.adopting(), contextlib.ExitStack() as stack:
        host, workdir = rig.host(wait=False), rig.new_workdir()
        project = projects.new_project(workdir, rig.digitalocean)
        (workdir / "aws").mkdir()
        cloud = stack.enter_context(
            aws.start(workdir / "aws", workdir / "bin", real_provider=real_aws_provider)
        )
        project.env |= cloud.env
        front = {"openai": True}  # As the stacks are shipped.
        waking = {"wakeToken": rig.digitalocean.wake_token}
        projects.add_stack(project, "local", front)
        projects.add_stack(project, "sagemaker", dict(cloud.config))
        in_cluster = projects.join_cluster(project, rig.cluster)
        projects.add_stack(project, "kubernetes", in_cluster | front)
        host.wait_until_booted()
        projects.add_stack(project, "ssh", projects.ssh_settings(host) | front)
        projects.add_stack(
            project, "do-gpu", projects.droplet_settings(rig.digitalocean) | front | waking
        )

        try:
            child = subprocess.Popen(command, cwd=project.path, env=project.env)
        except OSError as error:
            print(f"rig: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
            return 127
        signal.signal(signal.SIGINT, lambda *_: None)  # The terminal tells the command itself.
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: child.send_signal(number))
        status = child.wait()
    return status if status >= 0 else 128 - status


def main(arguments: list[str]) -> int:
    real_aws_provider = arguments[:1] == ["--real-aws-provider"]
    command = arguments[1:] if real_aws_provider else arguments
    if not command or (command[0].startswith("-") and arguments != ["--build"]):
        print(__doc__, end="", file=sys.stderr)
        return 0 if arguments in (["-h"], ["--help"]) else 2
    clean = scrubbed()
    os.environ.clear()
    os.environ.update(clean)
    try:
        if reason := unavailable():
            raise RigError(reason)
        if arguments == ["--build"]:
            build()
            return 0
        return run(command, real_aws_provider=real_aws_provider)
    except RigError as error:
        print(f"rig: {error}", file=sys.stderr)
        return 1


sys.exit(main(sys.argv[1:]))
