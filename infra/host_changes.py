"""What a host's state and its next inputs say about the update to come. Pure."""

from infra.dynamic import Props, changed
from provisioning.record import Status
from tritonup.rollout.changes import Changes, from_rows, preview, restart_reasons, to_rows

_RESTARTS_ON = {
    "image": "the image changes",
    "requirements": "the models' requirements change",
    "env": "`env` changes",
    "gpu": "`gpu` changes",
    "form": "`app` is set or removed",
    "tritonRecipe": "this version of tritonup starts it differently",
}
_LIFTS_ITS_LIMIT = (
    "Notice: `maxRequestSize` now limits requests. A Triton with a limit of its own, as in the "
    "default images, is stopped and started once to lift that."
)
# Not `repository`, whose path may differ between computers: `release` stands for its content.
# Nor the settings that only steer a deployment, such as `loadSeconds`.
KEYS = (
    *("access", "owner", "token", "release", "recipe", "portable", "address", "port"),
    *("allowedCidrs", "maxRequestBytes", "apiKey", "caCert", "certificate", "drift", "fault"),
    *_RESTARTS_ON,
)


def refreshed(props: Props, found: Status) -> Props:
    """The state, corrected by what the host says. A `fault` needs a restart, and `drift` none."""
    outs, drift = props | {"fault": found.fault}, found.blemishes
    if not (proven := found.proven):
        return outs | {"drift": "the host has lost the deployment"}
    if proven.release != props["release"] or [proven.triton, proven.gateway] != props["versions"]:
        # As when an update succeeded on the host, and `pulumi` did not live to note it.
        drift.append("the host serves another update than the state knows")
        outs |= {"release": proven.release, "manifest": to_rows(proven.manifest)}
    return outs | {"drift": ", and ".join(drift)}


def in_words(olds: Props, news: Props) -> str:
    """The lines of a preview."""
    changes = Changes.between(from_rows(olds.get("manifest")), from_rows(news.get("manifest")))
    reasons = [olds["fault"]] if olds.get("fault") else []
    reasons += [_RESTARTS_ON[key] for key in changed(olds, news, _RESTARTS_ON)]
    own = olds.get("imageBackends") or ()
    before, after = (
        {name: digest for name, digest in (props.get("portable") or {}).items() if name not in own}
        for props in (olds, news)
    )
    if before != after:
        reasons.append("its backends change")
    reasons += restart_reasons(changes, obstacles(olds, news))
    # A state from before the gateway had a limit does not tell which options its image has.
    upgrade = "maxRequestBytes" in news and "maxRequestBytes" not in olds
    if upgrade and "vllm" in own and news.get("gpu"):
        reasons.append("vLLM must no longer load beside other models")
    drift = f"Drift: {olds['drift']}" if olds.get("drift") else ""
    notice = _LIFTS_ITS_LIMIT if upgrade and not reasons else ""
    return "\n".join(filter(None, (drift, preview(changes, reasons), notice)))


def obstacles(olds: Props, news: Props) -> dict[str, str]:
    """The models of either release that cannot be loaded beside their old selves."""
    return {name: why for props in (olds, news) for name, why in props.get("obstacles") or ()}
