"""The `local` target: Triton as a process on this computer."""

from tritonup.targets import Feature, Target

TARGET = Target(
    name="local",
    recognises=lambda outputs: bool(outputs.get("logFile")),
    lacks={
        Feature.GATEWAY: "The `local` target has no gateway. Triton listens on loopback alone, "
        "without TLS or a key.",
        Feature.GUARD: "The `local` target has no guard, since it runs on your own computer.",
    },
    cloud=None,
    settings=f"{__name__}.settings:LocalSettings",
    profile=f"{__name__}.profile:describe",
    component="infra.local:Local",
    running=f"{__name__}.running:LocalRunning",
    doctor=f"{__name__}.doctor:check_local",
    trial=f"{__name__}.trial:try_out",
)
