"""Plays a test's script as vLLM would give it: the whole output so far, after each step."""

import codecs
import itertools
import json
import math
import threading
import time
import zlib
from dataclasses import dataclass, field

_DEFAULT = {"steps": [{"tokens": [word.hex()]} for word in (b"Hel", b"lo", b"!")]}
_DEFAULT |= {"endless": False, "pace": 0}
_LOCK = threading.Lock()


class Forgotten(Exception):
    """The test has reset the model."""


class Record:
    """The file in which a test sees one call."""

    def __init__(self, control, **fields):
        self._control = control
        self._path = control / "calls" / f"{time.time_ns()}.json"
        self._fields = {"prompt_tokens": [], "constraint": None, "misread": [], "made": 0}
        self._fields |= {"outcome": "running", "error": ""} | fields
        self._write()

    def update(self, **fields):
        self._fields |= fields
        if self._path.exists():
            self._write()

    def require_wanted(self):
        if not self._path.exists():
            raise Forgotten("The test is over.")

    def stall(self, made):
        since, resumed = time.time_ns(), self._control / "resumed"
        self.update(outcome="stalled", made=made)
        while not (resumed.exists() and int(resumed.read_text()) > since):
            self.require_wanted()
            time.sleep(0.01)
        self.update(outcome="running")

    def _write(self):
        self._path.with_suffix(".new").write_text(json.dumps(self._fields))
        self._path.with_suffix(".new").replace(self._path)


def take_script(control, prompt):
    with _LOCK:
        found = {path: json.loads(path.read_text()) for path in sorted(control.glob("scripts/*"))}
        fitting = {path: script for path, script in found.items() if script["when"] in prompt}
        for path, script in fitting.items():
            if script["once"]:
                path.unlink()
                return script
        return [_DEFAULT, *fitting.values()][-1]


@dataclass
class Output:
    """One choice."""

    values: dict
    words: "Words"
    limit: int
    whole: str = ""
    made: int = 0
    logprobs: list = field(default_factory=list)
    cumulative_logprob: float = 0.0
    finish_reason: str | None = None

    def __post_init__(self):
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    @property
    def text(self):
        """Until the end it lags by the longest stop string, whether or not one is beginning."""
        held = max(map(len, self.values["stop"]), default=1) - 1
        if self.finish_reason or self.values["include_stop_str_in_output"]:
            return self.whole
        return self.whole[: max(0, len(self.whole) - held)]

    def add(self, token):
        values, word = self.values, token.decode(errors="replace")
        number = self.words.id_of(word)
        self.made += 1
        self._score(number, word)
        ends = number in values["stop_token_ids"]
        ends |= word == self.words.end and not values["ignore_eos"]
        if self.made >= self.limit:  # The limit is looked at first.
            self.finish_reason = "length"
        elif ends:
            self.finish_reason = "stop"
        before = len(self.whole)
        dropped = word in self.words.special and values["skip_special_tokens"]
        if not dropped and (self.finish_reason != "stop" or values["include_stop_str_in_output"]):
            self.whole += self._decoder.decode(token)
        for stop in values["stop"] if self.made > values["min_tokens"] else ():
            if (start := self.whole.find(stop, max(0, before - len(stop) + 1))) >= 0:
                self.whole = self.whole[: start + len(stop) * values["include_stop_str_in_output"]]
                self.finish_reason = "stop"
                break

    def _score(self, number, word):
        """The token is the likeliest, at -0.25. A structure makes all others impossible."""
        forced = bool(self.values["constraint"])
        step = {number: {"logprob": 0.0 if forced else -0.25, "rank": 1, "decoded_token": word}}
        others = (each for each in range(65, 91) if each != number)
        for rank, other in zip(range(2, (self.values["logprobs"] or 0) + 1), others, strict=False):
            logprob = -math.inf if forced else -float(rank)
            step[other] = {"logprob": logprob, "rank": rank, "decoded_token": self.words.of(other)}
        self.logprobs.append(step)
        self.cumulative_logprob += step[number]["logprob"]


class Words:
    def __init__(self, tokenizer, end):
        self._tokenizer, self.end = tokenizer, end
        added = tokenizer.get_added_tokens_decoder().values()
        self.special = {token.content for token in added if token.special}

    def id_of(self, word):
        """A scripted token need not be in the vocabulary."""
        ids = self._tokenizer.encode(word, add_special_tokens=False).ids
        return ids[0] if len(ids) == 1 else 1_000_000 + zlib.crc32(word.encode()) % 1_000_000

    def of(self, number):
        return self._tokenizer.decode([number], skip_special_tokens=False)


def play(script, values, words, room, record):
    """Yields one choice at a time, and whether all have ended."""
    outputs = [Output(values, words, min(values["max_tokens"], room)) for _ in range(values["n"])]
    steps = itertools.cycle(script["steps"]) if script["endless"] else script["steps"]
    ending = itertools.repeat({"tokens": [words.end.encode().hex()]})
    for step in itertools.chain(steps, ending):
        record.require_wanted()
        if "error" in step:
            record.update(made=outputs[0].made)
            raise RuntimeError(step["error"])
        if "stall" in step:
            record.stall(outputs[0].made)
        time.sleep(step.get("seconds", script["pace"] * len(step.get("tokens", ()))))
        for output in outputs if "tokens" in step else ():
            for token in step["tokens"]:
                if not output.finish_reason:
                    output.add(bytes.fromhex(token))
            yield output, all(each.finish_reason for each in outputs)
