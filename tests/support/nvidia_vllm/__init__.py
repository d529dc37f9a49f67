"""A stand-in for NVIDIA's `vllm` backend, in the real Triton, that says what a test scripts.

    chat = write_model(repository, "chat", release="25.11")
    with serve(repository) as served:
        chat.answer("Hel", "lo", Stall(), "!")
        ...
        assert chat.calls[-1].outcome == "cancelled"

It follows NVIDIA's releases 25.09 and 25.11, with their faults. It needs no torch and no weights.
"""

import json
import shutil
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from tests.support import triton
from tests.support.nvidia_vllm.tokenizer import write_tokenizer
from tritonup import backends

__all__ = ["SPELLINGS", "Fail", "Pause", "Stall", "serve", "write_model", "write_tokenizer"]

SPELLINGS = {"25.09": "guided_decoding", "25.11": "structured_outputs"}
_BACKEND = Path(__file__).parent / "backend"
_REQUIREMENTS = ("llguidance", "numpy", "tokenizers<1")
_CONFIG = 'backend: "vllm"\ninstance_group [ { count: 1, kind: KIND_MODEL } ]\n'


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Stall:
    """Makes no token until `resume` or `reset`, and so notices no cancellation either."""

    stall: bool = True


@dataclass(frozen=True)
class Fail:
    error: str = "EngineCore encountered an issue. See stack trace (above) for the root cause."


@dataclass(frozen=True)
class Call:
    """A request that reached the backend."""

    prompt: str
    prompt_tokens: list[int]
    """With the special tokens that the tokenizer adds."""
    sampling: dict
    """As it was sent."""
    constraint: dict | None
    """What was inside `guided_decoding` or `structured_outputs`."""
    parameters: dict
    """Triton's request parameters."""
    switches: dict[str, bool]
    """`stream` and the other boolean inputs that were sent."""
    misread: list[str]
    """What NVIDIA's backend accepts in this request, and then gets wrong."""
    made: int
    outcome: str
    """running, stalled, stop, length, cancelled or error"""
    error: str


class ScriptedModel:
    def __init__(self, name, release, control):
        self.name, self.release, self.spelling = name, release, SPELLINGS[release]
        self._control = control

    def answer(self, *steps, when="", once=False, endless=False, pace=0.0):
        """Script the answers to prompts that contain `when`. Without a script it says "Hello!".

        A step is a token (text, or bytes for a part of a character), a list of tokens that come
        in one response, a `Pause`, a `Stall` or a `Fail`. The end token follows, unless `endless`
        repeats the steps. Each token takes `pace` seconds. The oldest `once` script that fits is
        used up first, and otherwise the newest script that fits holds.
        """
        script = {"steps": [_step(step) for step in steps], "when": when, "once": once}
        pending = self._control / "script.new"
        pending.write_text(json.dumps(script | {"endless": endless, "pace": pace}))
        pending.replace(self._control / "scripts" / f"{time.time_ns()}.json")

    @property
    def calls(self):
        """Oldest first. `made` is brought up to date whenever `outcome` changes."""
        files = sorted((self._control / "calls").glob("*.json"))
        return [Call(**json.loads(file.read_text())) for file in files]

    def resume(self):
        """Let every call that is stalled now go on."""
        pending = self._control / "resumed.new"
        pending.write_text(str(time.time_ns()))
        pending.replace(self._control / "resumed")

    def reset(self):
        """Forget the scripts and the calls, and end the calls under way."""
        for file in (*self._control.glob("scripts/*.json"), *self._control.glob("calls/*.json")):
            file.unlink(missing_ok=True)


def _controls(repository):
    """Outside the repository, which is copied and hashed."""
    folder = Path(repository).resolve()
    return folder.with_name(f"{folder.name}-scripts")


def _step(step):
    if isinstance(step, Pause | Stall | Fail):
        return vars(step)
    tokens = step if isinstance(step, list) else [step]
    return {"tokens": [(t.encode() if isinstance(t, str) else t).hex() for t in tokens]}


def write_model(repository, name="chat", *, release="25.11", tokenizer=None, **engine):
    """Write a model's folder. `engine` goes into model.json, where `model` may name a Hub model.

    `tokenizer` is a folder to copy, with tokenizer.json in it. The default is `write_tokenizer`'s.
    """
    version = Path(repository) / name / "1"
    version.mkdir(parents=True, exist_ok=True)
    if tokenizer:
        shutil.copytree(tokenizer, version / "weights", dirs_exist_ok=True)
    elif "model" not in engine:
        write_tokenizer(version / "weights")
    control = _controls(repository) / name
    for part in ("scripts", "calls"):
        (control / part).mkdir(parents=True, exist_ok=True)
    (version.parent / "config.pbtxt").write_text(_CONFIG)
    engine = {"model": "weights", "max_model_len": 2048} | engine
    (version / "model.json").write_text(json.dumps(engine))
    own = {"control": str(control), "spelling": SPELLINGS[release]}
    (version / "stand_in.json").write_text(json.dumps(own))
    return ScriptedModel(name, release, control)


@contextmanager
def standing_in():
    """Meanwhile, a local server that this process deploys gets the stand-in as its `vllm`."""
    real = backends.files
    own = {path.name: path.read_bytes() for path in sorted(_BACKEND.glob("*.py"))}
    entry = replace(backends.PORTABLE["vllm"], requirements=_REQUIREMENTS)
    with (
        mock.patch.object(backends, "PORTABLE", {**backends.PORTABLE, "vllm": entry}),
        mock.patch.object(backends, "files", lambda name: own if name == "vllm" else real(name)),
    ):
        yield


@contextmanager
def serve(repository, models=None, *, env=None):
    """As `tests.support.triton.serve`. Models of other backends are served as ever."""

    def forget_calls():
        for file in _controls(repository).glob("*/calls/*.json"):
            file.unlink(missing_ok=True)

    with ExitStack() as stack:
        with standing_in():
            served = stack.enter_context(triton.serve(repository, models, env=env))
        forget_calls()  # Those that proved the deployment.
        stack.callback(forget_calls)
        yield served
