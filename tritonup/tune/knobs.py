"""The three settings that are searched, and what they mean in a model's config."""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tritonup.repository.config import ModelConfig
from tritonup.text import counted
from tritonup.tune import TuneError

_DELAYS_US = (0, 1000, 5000, 20_000)
_INSTANCES = (1, 2, 4)


class Knobs(NamedTuple):
    """One choice of the settings."""

    batch_size: int
    delay_us: int
    instances: int

    @classmethod
    def of(cls, config: ModelConfig) -> "Knobs":
        """What a config has. Without dynamic batching, each request runs alone."""
        batching = config.dynamic_batching
        size = max(batching.preferred_batch_size, default=config.max_batch_size)
        return cls(
            size if config.HasField("dynamic_batching") else 1,
            batching.max_queue_delay_microseconds,
            sum(group.count or 1 for group in config.instance_group) or 1,
        )

    def __str__(self) -> str:
        instances = counted(self.instances, "instance")
        return f"batch {self.batch_size}, delay {self.delay_us / 1000:g} ms, {instances}"


@dataclass(frozen=True)
class Space:
    """The values to choose from, each in rising order."""

    batch_sizes: tuple[int, ...]
    delays_us: tuple[int, ...]
    instances: tuple[int, ...]

    @classmethod
    def around(
        cls,
        config: ModelConfig,
        p95_ms: float,
        *,
        batch_sizes: Sequence[int] = (),
        delays_us: Sequence[int] = (),
        instances: Sequence[int] = (),
    ) -> "Space":
        """The ranges given, and for the others those that suit this served config."""
        now = Knobs.of(config)
        if not config.max_batch_size or config.HasField("sequence_batching"):
            if batch_sizes or delays_us:
                why = "has sequence_batching" if config.max_batch_size else "has max_batch_size 0"
                raise TuneError(
                    f"`{config.name}` {why}, so only its instances can be tuned. Leave out "
                    "--batch-sizes and --delays."
                )
            batch_sizes, delays_us = [now.batch_size], [now.delay_us]
        groups = config.instance_group
        if len(groups) > 1:
            if instances:
                raise TuneError(
                    f"`{config.name}` has {len(groups)} instance groups, and tune changes only a "
                    "single one. Leave out --instances."
                )
            instances = [now.instances]
        most = config.max_batch_size
        powers = [2**power for power in range(most.bit_length())]
        short = [delay for delay in _DELAYS_US if delay <= p95_ms * 1000 / 4]
        return cls(
            tuple(sorted({*(batch_sizes or [*powers, most, now.batch_size])})),
            tuple(sorted({*(delays_us or [*short, now.delay_us])})),
            tuple(sorted({*(instances or [*_INSTANCES, now.instances])})),
        )

    @property
    def axes(self) -> tuple[tuple[int, ...], ...]:
        """In the order of the fields of `Knobs`."""
        return self.batch_sizes, self.delays_us, self.instances

    def grid(self) -> list[Knobs]:
        return list(itertools.starmap(Knobs, itertools.product(*self.axes)))


def turned(config: ModelConfig, knobs: Knobs) -> ModelConfig:
    """A copy of `config` with these settings.

    `max_batch_size` never falls, since clients and ensembles may send requests that large. A
    smaller batch is asked for with `preferred_batch_size`.
    """
    new, now = copy.deepcopy(config), Knobs.of(config)
    if knobs.batch_size != now.batch_size or knobs.delay_us != now.delay_us:
        new.dynamic_batching.max_queue_delay_microseconds = knobs.delay_us
    if knobs.batch_size != Knobs.of(new).batch_size:
        new.max_batch_size = max(new.max_batch_size, knobs.batch_size)
        new.dynamic_batching.preferred_batch_size[:] = [knobs.batch_size]
    if knobs.instances != now.instances:
        group = new.instance_group[0] if new.instance_group else new.instance_group.add()
        group.count = knobs.instances
    return new
