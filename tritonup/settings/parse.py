"""Turn a stack's keys and values into the settings of its target."""

import difflib
from collections.abc import Collection, Mapping
from functools import cache
from pkgutil import resolve_name

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from tritonup import targets
from tritonup.errors import SettingsError, suggest
from tritonup.settings.base import Settings

LIMITS = ("budgetUsd", "ttl", "idleTimeout", "monthlyLimitUsd", "monthlyBudgetUsd")
_COMMON_KEYS = (
    *("region", "env", "host", "port", "image"),
    *("context", "namespace", "name", "bucket", "cpu", "memory", "gpus", "serviceAccount"),
    *("nodeSelector", "tolerations", "imagePullSecrets"),
)


def settings_class(target: str) -> type[Settings]:
    """It imports no other target's."""
    found: type[Settings] = resolve_name(targets.TARGETS[target].settings)
    return found


@cache
def settings_classes() -> Mapping[str, type[Settings]]:
    """By the name of their target."""
    return {name: settings_class(name) for name in targets.TARGETS}


def keys_of(settings: type[Settings]) -> list[str]:
    """The keys of a settings class, as a stack file spells them."""
    return [to_camel(name) for name in settings.model_fields]


def limit_meant(key: str) -> str | None:
    """The limit that `key` is, or misspells."""
    limits = {_letters(limit): limit for limit in LIMITS}
    nearest = difflib.get_close_matches(_letters(key), limits, n=1, cutoff=0.8)
    return limits[nearest[0]] if nearest else None


def setting_meant(key: str) -> str | None:
    """The setting that `key` is but for its case and marks, or the limit that it misspells."""
    known = {
        _letters(one): one for settings in settings_classes().values() for one in keys_of(settings)
    }
    return known.get(_letters(key)) or limit_meant(key)


def own_values(config: Mapping[str, object], project: str) -> dict[str, object]:
    """The project's own keys in a stack's configuration, without their namespace."""
    own = {}
    for full_key, value in config.items():
        namespace, _, key = full_key.rpartition(":")
        if namespace in ("", project, f"{project}:config"):  # To Pulumi these are all one.
            if key in own:
                raise SettingsError(
                    f"`{key}` is set twice, with and without `{project}:`. Remove one of them."
                )
            own[key] = value
        # Copied from another project, where it may have set a limit. Other tools share some names.
        elif (meant := setting_meant(key)) and (
            namespace == "tritonup" or meant not in _COMMON_KEYS
        ):
            # Escaped, since a no-break space would not show.
            shown = full_key.encode("ascii", "backslashreplace").decode()
            raise SettingsError(
                f"`{shown}` would be ignored, since this project is named {project}. "
                f"Write `{project}:{meant}`."
            )
    return own


def parse_settings(values: Mapping[str, object], *, secret_keys: Collection[str] = ()) -> Settings:
    """Validate `values`, whose keys have no namespace. One error lists all that is wrong."""
    # Pulumi passes `key:` with nothing after it as empty text.
    given = {key: value for key, value in values.items() if value not in (None, "")}
    target = _target(given)
    known = keys_of(settings_class(target))
    problems = [_unknown(key, target, known) for key in values if key not in known]
    problems += [
        f"`{key}` is empty, so it would set no limit. Give it a value, or remove it with "
        f"`pulumi config rm {key}`."
        for key in LIMITS
        if key in known and key in values and key not in given
    ]
    try:
        settings = settings_class(target).model_validate(
            {key: given[key] for key in known if key in given} | {"target": target}
        )
    except ValidationError as error:
        problems += _explain(error)
    if problems:
        listed = "".join(f"\n  - {problem}" for problem in problems)
        raise SettingsError(f"The stack's settings are not valid:{listed}")
    settings._env_encrypted = "env" in secret_keys
    return settings


def _letters(key: str) -> str:
    return "".join(filter(str.isalnum, key)).casefold()


def _target(values: Mapping[str, object]) -> str:
    choices = ", ".join(targets.TARGETS)
    if "target" not in values:
        raise SettingsError(
            f"The stack has no `target`. Run `pulumi config set target NAME` with one of {choices}."
        )
    target = str(values["target"]).strip().lower()
    if target not in targets.TARGETS:
        raise SettingsError(
            f"`target` is `{target}`, not one of {choices}.{suggest(target, targets.TARGETS)}"
        )
    return target


def _unknown(key: str, target: str, known: list[str]) -> str:
    owners = [name for name, settings in settings_classes().items() if key in keys_of(settings)]
    if owners:
        lack = targets.TARGETS[target].lacks.get(targets.Feature.GATEWAY)
        why = f"{lack} " if lack and key == "apiKeys" else ""
        return (
            f"`{key}` applies to {' and '.join(owners)}, not to {target}. {why}"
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
