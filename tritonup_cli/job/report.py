"""The closing report of a job, and of an estimate, as text and as JSON."""

import math
from pathlib import Path
from typing import Any

from tritonup.guard import words
from tritonup.job.estimate import Estimate
from tritonup.job.job import Ending
from tritonup.job.process import Processed
from tritonup.job.server import Fate
from tritonup.redaction import redact
from tritonup_cli.inference.many import kept
from tritonup_cli.inference.terminal import harmless

STOPPED, FAILED_ROWS, NOT_DELETED = 1, 3, 4


def exit_status(ending: Ending, failed_rows: int = 0) -> int:
    """A server that may still bill outweighs all else."""
    if ending.departure.fate == Fate.NOT_DELETED:
        return NOT_DELETED
    if ending.stopped_by:
        return 128 + ending.stopped_by
    return STOPPED if ending.error else FAILED_ROWS if failed_rows else 0


def why_stopped(ending: Ending) -> str | None:
    """The guard's reason replaces what the client saw of it."""
    if ending.stopped_by:
        return f"Stopped by {ending.stopped_by.name}."
    if ending.error and ending.departure.fate == Fate.GONE:
        return ending.departure.sentence
    return harmless(redact(ending.error)) or None


def job_lines(done: Processed, output: Path) -> list[str]:
    rows, ending = done.rows, done.ending
    if why_stopped(ending):
        lines = [kept(rows, output).strip()] if rows.done else []
        if ending.departure.fate == Fate.NONE and not done.written:
            return lines
    else:
        lines = [f"Finished. {output} has all {rows.total:,} rows."]
    earlier = f", after {rows.resumed:,} from earlier runs" if rows.resumed else ""
    failed = f"{rows.failed:,}" + " (see `error` in those rows)" * bool(rows.failed)
    lines += [f"Rows:     {done.written:,}{earlier}", f"Failed:   {failed}"]
    if rows.cut_short:
        lines.append(f"Cut off:  {rows.cut_short:,} answers, at the limit that --max-tokens raises")
    lines += [f"Time:     {ending.seconds / 60:,.1f} minutes"]
    if done.start_up:
        parts = ", ".join(f"{one.name} {words.span(one.seconds)}" for one in done.phases)
        detail = f" (some at once: {parts})" if parts else ""
        lines.append(f"Start-up: {words.span(done.start_up.seconds)} to the first row{detail}")
    per_thousand = done.usd_per_thousand
    each = "" if per_thousand is None else f", or {_usd(per_thousand)} a thousand rows"
    return [*filter(None, lines), *_ending_lines(ending, each)]


def job_json(done: Processed) -> dict[str, Any]:
    phases = {phase.name: round(phase.seconds, 1) for phase in done.phases}
    return {
        "rows": done.rows.total,
        "done": done.rows.done,
        "failed": done.rows.failed,
        "resumed": done.rows.resumed,
        "rowsPerSecond": round(done.rows.rows_per_second, 1),
        "usdPerThousandRows": _rounded(done.usd_per_thousand, 6),
        "startUpSeconds": _rounded(done.start_up.seconds if done.start_up else None, 1),
        "startUpPhases": phases,
        **_ending_json(done.ending),
    }


def estimate_lines(found: Estimate | None, ending: Ending) -> list[str]:
    if found is None:
        return [] if ending.departure.fate == Fate.NONE else _ending_lines(ending)
    failed = f", of which {found.failed:,} failed" if found.failed else ""
    lines = [
        f"Measured on {found.hardware}:",
        f"  {found.sampled:,} random rows{failed}, in {found.trial_seconds:,.1f} s, which is "
        f"{found.rows_per_second:,.1f} rows a second.",
    ]
    if found.prompt_tokens is not None:
        prompt, output = (
            n / found.sampled for n in (found.prompt_tokens, found.output_tokens or 0)
        )
        lines.append(
            f"  A row has {prompt:,.1f} prompt and {output:,.1f} output tokens on average."
        )
    if found.overhead_seconds is None:
        lines.append("  The server was running already, so its start-up is not counted below.")
    else:
        lines.append(f"  Starting and ending the server took {words.span(found.overhead_seconds)}.")
    lines += [f"Projected for all {found.rows:,} rows:", f"  Time: {words.span(found.seconds)}."]
    if found.usd is not None and found.hourly_usd is not None:
        each = _usd(found.usd / found.rows * 1000)
        rate = words.rate(found.hourly_usd)
        if found.seconds < found.minimum_seconds:
            rate += f" for the minimum of {words.span(found.minimum_seconds)}"
        lines.append(f"  Here: {_usd(found.usd)} at {rate}, or {each} a thousand rows.")
    else:
        lines.append(
            "  Here: no price, since this stack rents nothing. The time says nothing about a "
            "rented GPU, so run the estimate on a cloud stack for that."
        )
    return [*lines, *_api_lines(found), "The trial itself:", *_ending_lines(ending, indent="  ")]


def estimate_json(found: Estimate | None, ending: Ending) -> dict[str, Any]:
    if found is None:
        return _ending_json(ending)
    prompt_tokens, output_tokens = found.all_tokens or (None, None)
    price = found.price
    return {
        "measured": {
            "hardware": found.hardware,
            "rows": found.sampled,
            "failed": found.failed,
            "seconds": round(found.trial_seconds, 3),
            "promptTokens": found.prompt_tokens,
            "outputTokens": found.output_tokens,
            "overheadSeconds": _rounded(found.overhead_seconds, 1),
            "hourlyUsd": found.hourly_usd,
        },
        "projected": {
            "rows": found.rows,
            "minutes": round(found.seconds / 60, 2),
            "usd": _rounded(found.usd, 6),
            "promptTokens": prompt_tokens,
            "outputTokens": output_tokens,
            "apiUsd": _rounded(found.api_usd, 6),
        },
        "apiPrice": price
        and {"prompt": price.prompt, "output": price.output, "assumed": price.assumed or None},
        **_ending_json(ending),
    }


def _api_lines(found: Estimate) -> list[str]:
    price, tokens, api_usd = found.price, found.all_tokens, found.api_usd
    if tokens is None:
        return ["  API:  no price, since the rows' tokens could not be counted for this model."]
    amount = f"{tokens[0]:,} prompt and {tokens[1]:,} output tokens"
    if price is None or api_usd is None:
        return [f"  API:  {amount}. To price them, add --api-price."]
    whose = f" That is an assumption: {price.assumed}. Give yours with --api-price."
    lines = [
        f"  API:  {_usd(api_usd)} for {amount}, at ${price.prompt:g} and ${price.output:g} a "
        f"million.{whose if price.assumed else ''}"
    ]
    if found.usd and api_usd:
        cheaper, ratio = "This stack" if found.usd < api_usd else "The API", found.usd / api_usd
        lines.append(f"  {cheaper} is cheaper: the job costs {ratio:,.2f} times the API's price.")
    return lines


def _ending_lines(ending: Ending, each: str = "", indent: str = "") -> list[str]:
    departure, lines = ending.departure, []
    if departure.usd is not None:
        shared = departure.fate in (Fate.SHARED, Fate.SERVING)
        lines.append(f"Cost:     {_usd(departure.usd)}{' while the job ran' * shared}{each}")
    if month := ending.month:
        lines.append(f"Month:    {words.usd(month[0])} of {words.usd(month[1])}")
    # Else the sentence stands as the error.
    if departure.fate != Fate.NOT_DELETED and why_stopped(ending) != departure.sentence:
        lines.append(departure.sentence)
    return [indent + line for line in lines if line]


def _ending_json(ending: Ending) -> dict[str, Any]:
    departure = ending.departure
    month_usd, budget_usd = ending.month or (None, None)
    return {
        "finished": not why_stopped(ending),
        "stoppedBecause": why_stopped(ending),
        "guardCause": departure.cause,
        "minutes": round(ending.seconds / 60, 2),
        "usd": _rounded(departure.usd, 6),
        "monthUsd": _rounded(month_usd, 4),
        "monthlyBudgetUsd": budget_usd,
        "server": departure.fate,
    }


def _usd(amount: float) -> str:
    """A small job costs less than a cent."""
    return words.usd(amount) if amount >= 0.1 or not amount else f"${amount:.{_places(amount)}f}"


def _places(amount: float) -> int:
    return 1 - math.floor(math.log10(amount))


def _rounded(value: float | None, places: int) -> float | None:
    return None if value is None else round(value, places)
