"""Reading a model's configuration, as Triton hands it over in JSON."""

import os
from pathlib import Path
from typing import Any

Config = dict[str, Any]


def parameter(config: Config, key: str, default: str = "") -> str:
    value: str = config.get("parameters", {}).get(key, {}).get("string_value", default)
    return value


def flag(config: Config, key: str, *, default: bool = False) -> bool:
    return parameter(config, key, str(default)).lower() in ("true", "yes", "on", "1")


def count(config: Config, key: str) -> int:
    """A whole-number parameter, or 0 when it is not set."""
    value = parameter(config, key, "0")
    try:
        return int(value)
    except ValueError:
        raise ValueError(f"The parameter {key} must be a whole number, not {value!r}.") from None


def model_file(config: Config, version_dir: str, default: str) -> Path:
    path = Path(version_dir, config.get("default_model_filename") or default)
    if not path.exists():
        raise FileNotFoundError(
            f"Version {Path(version_dir).name} of {config['name']} has no {path.name}. Add it, or "
            "name the model's file with default_model_filename in config.pbtxt."
        )
    return path


def fed_names(config: Config) -> list[str]:
    """Every tensor that the model is fed: the client's, then those that Triton makes."""
    sequence = config.get("sequence_batching", {})
    if sequence.get("state"):
        raise ValueError(
            "The portable backends do not keep sequence_batching's implicit state. "
            "Deploy this model with an image that has NVIDIA's own backend."
        )
    return [
        *(tensor["name"] for tensor in config["input"]),
        *(name for made in config.get("batch_input", []) for name in made["target_name"]),
        *(control["name"] for control in sequence.get("control_input", [])),
    ]


def limit_spinning() -> None:
    """Call before importing torch, whose idle threads otherwise spin on cores that others need."""
    os.environ.setdefault("GOMP_SPINCOUNT", "20000")


def own_threads(config: Config, threads: int) -> int:
    """An instance's share. With a thread each on every core, instances would only collide."""
    instances: int = sum(group["count"] for group in config["instance_group"])
    return max(1, threads // max(1, instances))
