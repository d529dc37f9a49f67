"""Project a whole job's time and cost from a trial, beside an API's price for the same tokens."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tritonup import wake
from tritonup.bulk import BulkError, Options, Trial, try_file
from tritonup.client import Client
from tritonup.errors import TritonupError
from tritonup.guard.ledger import HOUR
from tritonup.job.job import Ending, Job
from tritonup.job.model import version_folder

SAMPLE_ROWS = 1000
TRIAL_SECONDS = 60
_MILLION = 1e6


@dataclass(frozen=True)
class ApiPrice:
    """Dollars for a million tokens. `assumed` says whose price it is, if the user gave none."""

    prompt: float
    output: float
    assumed: str = ""


_CHAT_PRICE = ApiPrice(0.15, 0.60, "OpenAI's list price for gpt-4o-mini in June 2026")
_EMBEDDING_PRICE = ApiPrice(0.02, 0, "OpenAI's list price for text-embedding-3-small in June 2026")


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """What a trial measured, and what follows from it for `rows` rows."""

    rows: int
    sampled: int
    failed: int
    trial_seconds: float
    hardware: str
    hourly_usd: float | None
    overhead_seconds: float | None
    """To start the server and delete it. It is unknown where the trial did not do both."""
    minimum_seconds: float = 0
    """The least for which the server is billed."""
    prompt_tokens: int | None
    """Of the sample."""
    output_tokens: int | None
    price: ApiPrice | None

    @property
    def rows_per_second(self) -> float:
        return self.sampled / self.trial_seconds

    @property
    def seconds(self) -> float:
        return self.rows / self.rows_per_second + (self.overhead_seconds or 0)

    @property
    def usd(self) -> float | None:
        billed = max(self.seconds, self.minimum_seconds)
        return None if self.hourly_usd is None else self.hourly_usd * billed / HOUR

    @property
    def all_tokens(self) -> tuple[int, int] | None:
        """The prompt and output tokens of all rows."""
        if self.prompt_tokens is None:
            return None
        scale = self.rows / self.sampled
        return round(self.prompt_tokens * scale), round((self.output_tokens or 0) * scale)

    @property
    def api_usd(self) -> float | None:
        if not (self.price and (tokens := self.all_tokens)):
            return None
        return (tokens[0] * self.price.prompt + tokens[1] * self.price.output) / _MILLION


def estimate(
    job: Job,
    input: Path,
    options: Options,
    *,
    rows: int = SAMPLE_ROWS,
    seed: int = 0,
    price: ApiPrice | None = None,
) -> tuple[Estimate | None, Ending]:
    """Try a sample of `input` as a job of its own. There is no estimate if that job was stopped."""
    trials: list[tuple[Trial, float]] = []

    def work(client: Client) -> None:
        name = job.model.name
        if job.outputs.get(wake.OUTPUT):  # The wake must not count as slow rows.
            try_file(client, name, input, options, rows=1, seed=seed + 1)
        job.report(f"Trying up to {rows:,} rows, for about {TRIAL_SECONDS} s")
        trial = try_file(client, name, input, options, rows=rows, seed=seed, seconds=TRIAL_SECONDS)
        if all(result.error for result in trial.results):
            raise BulkError(f"Every row of the sample failed. {trial.results[0].error}")
        job.rows = len(trial.results)
        job.tokens = (trial.prompt_tokens or 0) + (trial.output_tokens or 0)
        trials.append((trial, time.time() - trial.seconds))

    ending = job.run(work)
    if not trials:
        return None, ending
    trial, began = trials[0]
    overhead = None
    if job.deployed_from and job.started_server:
        overhead = began - job.deployed_from + ending.leaving_seconds
    counted = trial.prompt_tokens is not None
    found = Estimate(
        rows=trial.total,
        sampled=len(trial.results),
        failed=sum(result.error is not None for result in trial.results),
        trial_seconds=trial.seconds,
        hardware=job.hardware(),
        hourly_usd=job.outputs.get("hourlyUsd"),
        overhead_seconds=overhead,
        minimum_seconds=ending.departure.minimum_seconds if overhead else 0,
        prompt_tokens=trial.prompt_tokens if counted else _count(job, options, trial.texts),
        output_tokens=trial.output_tokens,
        price=price or _usual_price(job, trial),
    )
    return found, ending


def _usual_price(job: Job, trial: Trial) -> ApiPrice | None:
    """No API's price stands for any other kind of model."""
    if any(spec.name == "embedding" for spec in job.model.signature.outputs):
        return _EMBEDDING_PRICE
    return _CHAT_PRICE if trial.output_tokens is not None else None


def _count(job: Job, options: Options, texts: list[str]) -> int | None:
    """With the model's own tokenizer, for a server that counts no tokens."""
    from tritonup.openai.encoder import Encoder  # Slow to import.

    if any(texts) and not job.model.signature.generates_text:
        with suppress(TritonupError, OSError, LookupError, ValueError):
            encoder = Encoder(version_folder(job.stack, job.model.name, options.version))
            if encoder.counter:
                return sum(asyncio.run(encoder.counter.count(texts, None)))
    return None
