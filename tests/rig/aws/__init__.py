"""A stand-in AWS: moto, a front that adds what moto lacks, and a Pulumi provider plugin."""

from contextlib import closing, contextmanager
from pathlib import Path


@contextmanager
def start(workdir: Path, bin_dir: Path, *, real_provider: bool = False):
    """Yield a running `Cloud`. moto's state is global, so a process can have one at a time."""
    # Late, because the plugin imports this package too, and moto is slow to load.
    from tests.rig.aws.cloud import Cloud
    from tests.rig.plugin import install

    module = "tests.rig.aws.terraform.bridge" if real_provider else "tests.rig.aws.provider"
    install(bin_dir, "aws", module)
    with closing(Cloud(workdir)) as cloud:
        if real_provider:
            cloud.admit_real_provider()
        yield cloud
