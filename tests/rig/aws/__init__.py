"""A stand-in AWS: moto, a front that adds what moto lacks, and a Pulumi provider plugin."""

from contextlib import contextmanager
from pathlib import Path


@contextmanager
def start(workdir: Path, bin_dir: Path):
    """Yield a running `Cloud`. moto's state is global, so a process can have one at a time."""
    # Late, because the plugin imports this package too, and moto is slow to load.
    from tests.rig.aws.cloud import Cloud
    from tests.rig.plugin import install

    install(bin_dir, "aws", "tests.rig.aws.provider")
    cloud = Cloud(workdir)
    try:
        yield cloud
    finally:
        cloud.close()
