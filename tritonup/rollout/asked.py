"""The features that a model's config asks for, and that only Triton's command line turns on."""

import hashlib
import json

from tritonup.repository import Release
from tritonup.repository.config import ModelConfig

CACHE_OPTION = "--cache-config"


def asked_options(release: Release) -> tuple[str, ...]:
    """Nothing unless a model asks, since a change of these restarts Triton."""
    configs = [model.config for model in release.models]
    options = []
    if any(config.response_cache.enable for config in configs):
        # Triton files an answer under the model's name and version, and keeps it over a reload.
        # The cache ignores `content`, whose change brings the restart that empties it.
        settings = (f"size={release.cache_bytes}", f"content={_cached_content(release)}")
        options += [f"{CACHE_OPTION}=local,{setting}" for setting in settings]
    if any(map(_limits_rate, configs)):
        options.append("--rate-limit=execution_count")
    if any(config.model_metrics.metric_control for config in configs):
        options.append("--metrics-config=histogram_latencies=true")
    return tuple(options)


def _limits_rate(config: ModelConfig) -> bool:
    return any(group.rate_limiter.ListFields() for group in config.instance_group)


def _cached_content(release: Release) -> str:
    """A hash of every model that has a part in a cached answer."""
    names = {model.name for model in release.models if model.config.response_cache.enable}
    digests = sorted((name, release[name].digest) for name in release.with_parts(names))
    return hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:16]
