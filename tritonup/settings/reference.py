"""Write the settings reference from the code: `python -m tritonup.settings.reference`."""

from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo

from tritonup.settings.parse import settings_classes
from tritonup.targets import TARGETS

_HEAD = """\
# Settings

<!-- Written by `make docs` from tritonup/settings/. A test fails when the two differ. -->

Set a key with `pulumi config set KEY VALUE --stack NAME`, or edit `stacks/Pulumi.NAME.yaml`.
An unknown key, or one that belongs to another target, is an error.

Durations need a unit (`90m`, `8h`, `1h30m`, `2d`). Amounts are US dollars (`14`, `$14.50`).
"""


def render() -> str:
    """docs/reference/settings.md: one table for each set of targets that shares keys."""
    rows: dict[str, list[str]] = {}
    for target, settings in settings_classes().items():
        for name, field in settings.model_fields.items():
            rows.setdefault(_row(name, field), []).append(target)
    tables: dict[tuple[str, ...], list[str]] = {}
    for row, targets in rows.items():
        tables.setdefault(tuple(targets), []).append(row)
    parts = [_HEAD]
    for group in sorted(tables, key=len, reverse=True):
        title = "Every target" if len(group) == len(TARGETS) else ", ".join(group)
        lines = [f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *tables[group]]
        parts.append("\n".join(lines) + "\n")
    return "\n".join(parts)


def _row(name: str, field: FieldInfo) -> str:
    if name == "target":
        return f"| `target` | required | One of {', '.join(f'`{t}`' for t in TARGETS)}. |"
    limits = {k: getattr(m, k) for m in field.metadata for k in ("ge", "le") if hasattr(m, k)}
    bounds = f" From {limits['ge']} to {limits['le']}." if len(limits) == 2 else ""
    return f"| `{to_camel(name)}` | {_default(field)} | {field.description}{bounds} |"


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, tuple | list):
        value = ", ".join(map(str, value))
    if value in (None, "", {}):
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


if __name__ == "__main__":
    print(render(), end="")
