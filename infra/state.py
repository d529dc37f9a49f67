"""The state of the stack that the program runs on."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar

import psutil
import pulumi

from tritonup.errors import DeployError
from tritonup.pulumi_command import run_pulumi
from tritonup.state import StackState

Question = tuple[str, ...]
"""Arguments for `pulumi`."""

# Not a global, since the Automation API can run many programs in one process.
_asked: ContextVar[dict[Question, Future[str]]] = ContextVar("asked")


def read_state() -> StackState | None:
    """A program has no call that tells, so this runs `pulumi stack export`, which may fail."""
    try:
        return StackState(ask_pulumi(*state_question()))
    except (DeployError, ValueError):
        return None


def state_question() -> Question:
    return "stack", "export", "--stack", stack_name()


def stack_name() -> str:
    """As `--stack` takes it."""
    stack, organization = pulumi.get_stack(), pulumi.get_organization()
    if organization != "organization":  # Which is what a self-managed backend says.
        stack = f"{organization}/{pulumi.get_project()}/{stack}"
    return stack


def ask_ahead(questions: Iterable[Question]) -> None:
    """Run these side by side from now on. For the rest of this run, `ask_pulumi` has their answers.

    So `read_state` then gives the state as it was at about the start of the program.
    """
    pool = ThreadPoolExecutor()
    _asked.set({question: pool.submit(_ask, question) for question in questions})
    pool.shutdown(wait=False)


def ask_pulumi(*arguments: str) -> str:
    answer = _asked.get({}).get(arguments)
    return answer.result() if answer else _ask(arguments)


def _ask(arguments: Question) -> str:
    # The engine's own executable, since another may be too old for the state.
    engine = "pulumi"
    with suppress(psutil.Error):
        engines = (one for one in psutil.Process().parents() if one.name() == "pulumi")
        engine = next((one.exe() for one in engines), engine)
    return run_pulumi([engine, *arguments, "--non-interactive"], doing="read the stack", timeout=60)
