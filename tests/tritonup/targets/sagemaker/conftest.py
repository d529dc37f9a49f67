from tests.rig.aws.fixtures import cloud  # noqa: F401
