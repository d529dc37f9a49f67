"""Read a project's files without Pulumi, and so without a login or a passphrase."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tritonup.errors import SettingsError, suggest
from tritonup.settings.base import Settings
from tritonup.settings.parse import own_values, parse_settings
from tritonup.settings.stray_lines import stray_lines

_MOST_BYTES = 1 << 20
# Stands for a value that only Pulumi can decrypt. It has a URL's form, to pass as `notifyUrl`.
ENCRYPTED = "https://encrypted.invalid/"


@dataclass(frozen=True)
class ProjectFiles:
    """A folder with a `Pulumi.yaml`."""

    root: Path
    name: str
    stacks_dir: Path

    @classmethod
    def find(cls, start: Path) -> "ProjectFiles":
        """The project in `start` or the nearest folder above it, as Pulumi finds it."""
        start = start.absolute()
        for folder in (start, *start.parents):
            if (path := folder / "Pulumi.yaml").is_file():
                project = load_yaml(path)
                stacks_dir = folder / str(project.get("stackConfigDir", ""))
                return cls(folder, str(project.get("name", "")), stacks_dir)
        raise SettingsError(
            f"There is no Pulumi.yaml in {start} or above it. "
            "Go to your project's folder, or make one with `tritonup init DIR`."
        )

    def stack_names(self) -> list[str]:
        """The stacks that have a file."""
        files = self.stacks_dir.glob("Pulumi.*.yaml")
        return sorted(path.stem.removeprefix("Pulumi.") for path in files)

    def stack_file(self, stack: str) -> Path:
        """The file of `stack`, whose name may start with an organization's."""
        return self.stacks_dir / f"Pulumi.{stack.rpartition('/')[2]}.yaml"

    def settings(self, stack: str) -> Settings:
        """The stack's settings, with `ENCRYPTED` in place of each secret."""
        path = self.stack_file(stack)
        if not path.is_file():
            raise SettingsError(f"There is no {path}.{suggest(stack, self.stack_names())}")
        self.require_all_read(stack)
        config = load_yaml(path).get("config") or {}
        if not isinstance(config, dict):
            raise SettingsError(
                f"{path}: `config` must be followed by indented `key: value` lines."
            )
        own = own_values({str(key): value for key, value in config.items()}, self.name)
        masked = {key: _masked(value) for key, value in own.items()}
        return parse_settings(masked, secret_keys=[key for key in own if masked[key] != own[key]])

    def require_all_read(self, stack: str) -> None:
        """Refuse a stack's file in which Pulumi would skip a setting, or take only one of two."""
        path = self.stack_file(stack)
        with _reading(path) as text:
            strays = stray_lines(list(yaml.compose_all(text, Loader=TextLoader)), self.name)
            if strays:
                listed = "".join(f"\n  - {path}:{line}: {fault}" for line, fault in strays)
                raise SettingsError(f"The stack's file is not valid:{listed}")
            first = next(yaml.load_all(text, Loader=TextLoader), None)
        if isinstance(first, dict) and isinstance(config := first.get("config"), dict):
            own_values({str(key): value for key, value in config.items()}, self.name)


class NotYamlError(SettingsError):
    """A file cannot be parsed."""


def load_yaml(path: Path) -> dict[str, Any]:
    """A YAML file's top-level map. Scalars stay text, as they do on their way through Pulumi."""
    with _reading(path) as text:
        content = yaml.load(text, Loader=TextLoader)
    if not isinstance(content, dict | None):
        raise SettingsError(f"{path} must hold `key: value` lines.")
    return content or {}


@contextmanager
def _reading(path: Path) -> Iterator[bytes]:
    if path.stat().st_size > _MOST_BYTES:
        raise NotYamlError(f"{path} is larger than 1 MiB, which is too large for a Pulumi file.")
    try:
        yield path.read_bytes()
    except yaml.MarkedYAMLError as error:
        # Not the error's own text, which quotes the line, and the line may hold a token.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise NotYamlError(f"{path}:{line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError):
        raise NotYamlError(f"{path} is not YAML text. Save it as UTF-8.") from None


class TextLoader(yaml.SafeLoader):
    """Resolves only null and merges, so that `no` and `1:30` are not read as False and 90."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, form) for tag, form in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"`{key.value}` is set twice", key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _masked(value: object, depth: int = 0) -> object:
    if isinstance(value, dict) and depth < 2:
        if set(value) == {"secure"}:
            return ENCRYPTED
        return {key: _masked(item, depth + 1) for key, item in value.items()}
    return value
