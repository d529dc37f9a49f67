"""Try configs on a model that is being served, and put its own back whatever happens."""

import copy
import secrets
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from tritonup.errors import TritonupError
from tritonup.progress import OnProgress
from tritonup.repository.config import ModelConfig
from tritonup.rollout.control import Control
from tritonup.tune import TuneError

_ENDINGS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class Files(Protocol):
    """A server's own. While its marker exists, the next `pulumi up` brings the release back."""

    def claim(self) -> bool:
        """Create the marker, unless it exists."""

    def held(self) -> bool:
        """Whether the marker is still there."""

    def release(self) -> None:
        """Remove the marker."""

    def renew(self, model: str) -> None:
        """Touch a model. Triton reloads only what is newer, even after a config was overridden."""


@contextmanager
def borrowed(
    model: str, control: Control, files: Files, report: OnProgress
) -> Iterator[Callable[[ModelConfig], None]]:
    """Yield a function that serves `model` with another config, until the block ends."""
    touched = False

    def serve(config: ModelConfig) -> None:
        nonlocal touched
        if not files.held():
            raise TuneError("A `pulumi up` changed the server meanwhile. Run tune again.")
        config = copy.deepcopy(config)
        # Where only the count differs, Triton would keep the old instances, as they were set up
        # for the old count. A parameter of its own makes each trial a whole load.
        config.parameters["tritonup_trial"].string_value = secrets.token_hex(4)
        touched = True
        # Cut off, a load would go on in Triton, which refuses the next one until it has ended.
        with _signals_deferred(lambda: report("Stopping as soon as this load has ended")):
            control.load(model, config)

    with _signals_handled(signal.default_int_handler):
        if not files.claim():
            raise TuneError(
                "The server is being updated or tuned, or an earlier run was interrupted. Wait for "
                "it to end, or run `pulumi up`, which restores the deployed config."
            )
        try:
            yield serve
        finally:
            with _signals_deferred(lambda: report("Still putting the model's own config back")):
                try:
                    if touched:
                        files.renew(model)
                        control.load(model)
                    files.release()
                except TritonupError as error:
                    raise TuneError(
                        f"`{model}` may still have a trial's settings. {error}\n"
                        "Run `pulumi up`, which restores the deployed config."
                    ) from None
            if touched:
                report(f"{model} is back on its own config")


@contextmanager
def _signals_deferred(notify: Callable[[], None]) -> Iterator[None]:
    asked = []

    def note(*_: object) -> None:
        asked.append(True)
        try:
            notify()
        except (OSError, RuntimeError):  # The terminal has gone, or was being written to.
            return

    with _signals_handled(note):
        yield
    if asked:
        raise KeyboardInterrupt


@contextmanager
def _signals_handled(handler: Callable[..., Any]) -> Iterator[None]:
    """A signal that is ignored, as under `nohup`, stays so."""
    main = threading.current_thread() is threading.main_thread()
    numbers = [n for n in _ENDINGS if main and signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)
