"""`tritonup run`: rent a server, process a file, and delete the server."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from tritonup.job import estimate as estimates
from tritonup.job.estimate import ApiPrice
from tritonup.job.job import Ending, Job
from tritonup.job.process import OnRows, process
from tritonup.job.roster import sole_writer
from tritonup.job.server import Departure, Fate
from tritonup.job.signals import Stopped, StopSignals
from tritonup.redaction import redact
from tritonup.stack import Stack
from tritonup.text import counted
from tritonup_cli import options
from tritonup_cli.inference.file_options import FileOptions, option, with_file_options
from tritonup_cli.inference.many import Display
from tritonup_cli.inference.terminal import harmless
from tritonup_cli.job import report
from tritonup_cli.job.streams import harmless_streams

_ESTIMATE = "Will it be cheaper?"


def _api_price(text: str) -> ApiPrice:
    prompt, slash, output = text.partition("/")
    if not slash:
        output = prompt
    return ApiPrice(options.dollars(prompt), 0 if output == "0" else options.dollars(output))


@with_file_options
def run(
    model: Annotated[str, typer.Argument(help="The model's name.")],
    given: FileOptions,
    estimate: Annotated[
        bool,
        option(_ESTIMATE, "Only try a sample, and project the whole job's cost.", "--estimate"),
    ] = False,
    sample_rows: Annotated[
        int, option(_ESTIMATE, "The most rows to try.", min=1)
    ] = estimates.SAMPLE_ROWS,
    seed: Annotated[int, option(_ESTIMATE, "The same seed draws the same rows.")] = 0,
    api_price: Annotated[
        ApiPrice | None,
        option(
            _ESTIMATE,
            "An API's dollars for a million prompt and output tokens, such as 0.15/0.60.",
            parser=_api_price,
            metavar="PROMPT/OUTPUT",
        ),
    ] = None,
) -> None:
    """Start the stack, push a file of rows through a model, and delete the server.

    Exits with 0 when all rows are answered, 3 when it finished but some rows failed, 1 or 128 plus
    a signal's number when it stopped, and 4 when the server may still bill.
    """
    input, output = given.input, given.output
    if input is None or str(input) == "-" or input.is_fifo() or input.is_char_device():
        raise typer.BadParameter(
            "give --input FILE, not a pipe: it is read before the job and in it"
        )
    if not estimate and output is None:
        raise typer.BadParameter("give --output FILE, from which a stopped job can resume")
    if not estimate and (api_price or seed or sample_rows != estimates.SAMPLE_ROWS):
        raise typer.BadParameter("--sample-rows, --seed and --api-price need --estimate")
    if estimate:
        output = given.output = None  # So that the job's own command line can be tried as it is.

    signals = StopSignals()
    with harmless_streams(), sole_writer(output):
        signals.listen(_say)
        job = None
        try:
            with signals.interrupting():
                stack = Stack.find(given.stack)
                job = Job(stack, model, version=given.version, signals=signals, report=_say)
                signature, release = job.model.signature, job.model.release
                chosen = given.for_model(stack, model, signature)
                check = given.check(stack, model, signature, chosen, release=release)
        except (Exception, Stopped) as refusal:
            _leave_unstarted(job, refusal)
            if isinstance(refusal, Stopped):
                raise typer.Exit(128 + (signals.first or 0)) from None
            raise
        if check.unfit and check.to_send:
            _say(f"{counted(check.unfit, 'row')} will fail without being sent. {check.first_unfit}")
        if output is None:
            found, ending = estimates.estimate(
                job, input, chosen, rows=sample_rows, seed=seed, price=api_price
            )
            lines, fields = (
                report.estimate_lines(found, ending),
                report.estimate_json(found, ending),
            )
            status = report.exit_status(ending)
        else:
            done = process(job, input, output, chosen, check, _progress)
            ending, status = done.ending, report.exit_status(done.ending, done.rows.failed)
            lines, fields = report.job_lines(done, output), report.job_json(done)
        _close(ending, [json.dumps(fields, indent=2)] if given.as_json else lines)
    raise typer.Exit(status)


def _leave_unstarted(job: Job | None, refusal: BaseException) -> None:
    """A dead job's server must not bill on because this job could not start."""
    departure = job.without_server().departure if job else Departure(Fate.NONE)
    if departure.fate == Fate.NOT_DELETED:
        for line in filter(None, (str(refusal), departure.sentence)):
            _say(f"error: {redact(line)}")
        raise typer.Exit(report.NOT_DELETED)
    if departure.fate != Fate.NONE:
        _say(f"A job that died had left a server. {departure.sentence}")


@contextmanager
def _progress() -> Iterator[OnRows]:
    display = Display(bar=True)
    with display.bar:
        yield display.show


def _close(ending: Ending, lines: Iterable[str]) -> None:
    if why := report.why_stopped(ending):
        _say(why if ending.stopped_by else f"error: {why}")
    for line in lines:
        typer.echo(line)
    if ending.departure.fate == Fate.NOT_DELETED:
        _say(f"error: {redact(ending.departure.sentence)}")


def _say(line: str) -> None:
    typer.echo(harmless(line), err=True)
