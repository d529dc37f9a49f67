"""The `ssh` target: Triton on a host that the user already has."""

from tritonup.targets import Feature, Target

TARGET = Target(
    name="ssh",
    recognises=lambda outputs: bool(outputs.get("apiKey")),
    lacks={
        Feature.GUARD: "The `ssh` target has no guard. If your host bills by the hour, you must "
        "stop it yourself.",
    },
    cloud=None,
    settings=f"{__name__}.settings:SshSettings",
    profile="tritonup.check.profile:describe_unknown_host",
    component="infra.ssh:Ssh",
    running="provisioning.running:HostRunning",
    doctor="provisioning.doctor:check_host",
)
