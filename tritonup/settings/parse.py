"""Turn a stack's keys and values into the settings of its target."""

from collections.abc import Collection, Mapping

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from tritonup.errors import SettingsError, suggest
from tritonup.settings.base import Settings
from tritonup.settings.digitalocean import DigitalOceanSettings
from tritonup.settings.kubernetes import KubernetesSettings
from tritonup.settings.local import LocalSettings
from tritonup.settings.sagemaker import SageMakerSettings
from tritonup.settings.ssh import SshSettings

TARGETS: Mapping[str, type[Settings]] = {
    "local": LocalSettings,
    "digitalocean": DigitalOceanSettings,
    "ssh": SshSettings,
    "sagemaker": SageMakerSettings,
    "kubernetes": KubernetesSettings,
}
_COMMON_KEYS = (
    *("region", "env", "host", "port", "image"),
    *("context", "namespace", "name", "bucket", "cpu", "memory", "gpus", "serviceAccount"),
    *("nodeSelector", "tolerations", "imagePullSecrets"),
)


def keys_of(settings: type[Settings]) -> list[str]:
    """The keys of a settings class, as a stack file spells them."""
    return [to_camel(name) for name in settings.model_fields]


def own_values(config: Mapping[str, object], project: str) -> dict[str, object]:
    """The project's own keys in a stack's configuration, without their namespace."""
    known = {key for settings in TARGETS.values() for key in keys_of(settings)}
    own = {}
    for full_key, value in config.items():
        namespace, _, key = full_key.rpartition(":")
        if namespace in ("", project):
            own[key] = value
        # Copied from another project, where it may have set a limit. Other tools share some names.
        elif key in known and (namespace == "tritonup" or key not in _COMMON_KEYS):
            raise SettingsError(
                f"`{full_key}` would be ignored, since this project is named {project}. "
                f"Write `{project}:{key}`."
            )
    return own


def parse_settings(values: Mapping[str, object], *, secret_keys: Collection[str] = ()) -> Settings:
    """Validate `values`, whose keys have no namespace. One error lists all that is wrong."""
    # Pulumi passes `key:` with nothing after it as empty text.
    given = {key: value for key, value in values.items() if value not in (None, "")}
    target = _target(given)
    known = keys_of(TARGETS[target])
    problems = [_unknown(key, target, known) for key in values if key not in known]
    try:
        settings = TARGETS[target].model_validate(
            {key: given[key] for key in known if key in given} | {"target": target}
        )
    except ValidationError as error:
        problems += _explain(error)
    if problems:
        listed = "".join(f"\n  - {problem}" for problem in problems)
        raise SettingsError(f"The stack's settings need mending:{listed}")
    settings._env_encrypted = "env" in secret_keys
    return settings


def _target(values: Mapping[str, object]) -> str:
    choices = ", ".join(TARGETS)
    if "target" not in values:
        raise SettingsError(
            f"The stack has no `target`. Run `pulumi config set target NAME` with one of {choices}."
        )
    target = str(values["target"]).strip().lower()
    if target not in TARGETS:
        raise SettingsError(
            f"`target` is `{target}`, not one of {choices}.{suggest(target, TARGETS)}"
        )
    return target


def _unknown(key: str, target: str, known: list[str]) -> str:
    owners = [name for name, settings in TARGETS.items() if key in keys_of(settings)]
    if owners:
        return (
            f"`{key}` applies to {' and '.join(owners)}, not to {target}. "
            f"Remove it with `pulumi config rm {key}`."
        )
    return f"`{key}` is not a setting.{suggest(key, known)}"


def _explain(error: ValidationError) -> list[str]:
    problems = []
    for item in error.errors(include_input=False):
        key = ".".join(str(part) for part in item["loc"])
        if item["type"] == "missing":
            problems.append(f"`{key}` is required. Set it with `pulumi config set {key} VALUE`.")
        else:
            reason = item["msg"].removeprefix("Value error, ").replace("Input should", "must")
            problems.append((f"`{key}`: " if key else "") + reason.rstrip(".") + ".")
    return problems
