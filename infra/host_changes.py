"""What a host's state and its next inputs say about the update to come. Pure."""

from infra.dynamic import Props, changed, planned
from provisioning.record import Status
from tritonup.front import companion
from tritonup.rollout.changes import to_rows

_RESTARTS_ON = ("image", "requirements", "env", "gpu", "form", "tritonRecipe", "askedOptions")
_LIFTS_ITS_LIMIT = (
    "Notice: `maxRequestSize` now limits requests. A Triton with a limit of its own, as in the "
    "default images, is stopped and started once to lift that."
)
# Not `repository`, whose path may differ between computers: `release` stands for its content.
# Nor the settings that only steer a deployment, such as `loadSeconds`.
KEYS = (
    *("access", "owner", "token", "release", "recipe", "portable", "address", "port"),
    *("allowedCidrs", "maxRequestBytes", "apiKey", "caCert", "certificate", "drift", "fault"),
    *("apiKeys", "keyLimits"),
    *("front", "skipProof", "publicCertificate"),
    *_RESTARTS_ON,
)


def refreshed(props: Props, found: Status) -> Props:
    """The state, corrected by what the host says. A `fault` needs a restart, and `drift` none."""
    outs, drift = props | {"fault": found.fault}, found.blemishes
    if not (proven := found.proven):
        return outs | {"drift": "the host has lost the deployment"}
    if proven.release != props["release"] or proven.versions != props["versions"]:
        # As when an update succeeded on the host, and `pulumi` did not live to note it.
        drift.append("the host serves another update than the state knows")
        outs |= {"release": proven.release, "manifest": to_rows(proven.manifest)}
    return outs | {"drift": ", and ".join(drift)}


def in_words(olds: Props, news: Props) -> str:
    """The lines of a preview."""
    altered = changed(olds, news, _RESTARTS_ON)
    own = olds.get("imageBackends") or ()
    before, after = (
        {name: digest for name, digest in (props.get("portable") or {}).items() if name not in own}
        for props in (olds, news)
    )
    if before != after:
        altered.append("runtime")
    # A state from before the gateway had a limit does not tell which options its image has.
    upgrade = "maxRequestBytes" in news and "maxRequestBytes" not in olds
    if upgrade and "vllm" in own and news.get("gpu"):
        altered.append("serialLoad")
    plan = planned(olds, news, altered, olds.get("fault") or "")
    drift = f"Drift: {olds['drift']}" if olds.get("drift") else ""
    notice = _LIFTS_ITS_LIMIT if upgrade and not plan.restarts_because else ""
    front = companion.preview(*map(companion.Companion.of, (olds, news)))
    return "\n".join(filter(None, (drift, str(plan), *front, notice)))
