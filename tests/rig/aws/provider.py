"""The stand-in for Pulumi's AWS provider, with the real one's replacements and blind spots."""

from tests.rig.aws import provider_basics, provider_guard, provider_sagemaker
from tests.rig.aws.bridge import Clients
from tests.rig.plugin import Provider

PROVIDER = Provider(
    version="7.51.1",
    connect=Clients,
    resources=provider_basics.RESOURCES | provider_guard.RESOURCES | provider_sagemaker.RESOURCES,
)
