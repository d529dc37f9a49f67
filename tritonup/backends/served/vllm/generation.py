"""One continuation of one prompt: its tokens so far, its text, and when it ends."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .guide import Guide, Guides
from .params import BadRequest, Sampling, Structure
from .sampler import Logits, Sampler, top_logprobs
from .text import TextStream


@dataclass(frozen=True)
class Language:
    """What a generation needs to know of the model and its tokenizer."""

    encode: Callable[[str], list[int]]
    decode: Callable[..., str]
    """Takes token ids, and `skip_special_tokens` by keyword."""
    end_tokens: frozenset[int]
    vocabulary: int
    longest_token: int
    max_model_len: int
    guides: Guides | None = None

    def tokenize(self, prompt: str, sampling: Sampling) -> list[int]:
        room = self.max_model_len - 1
        # No prompt with more characters than this can fit, and tokenizing it takes seconds.
        characters = self.max_model_len * self.longest_token
        if keep := sampling.truncate_prompt_tokens:
            tokens = self.encode(prompt[-characters:])[-(keep if 0 < keep < room else room) :]
        elif len(prompt) > characters:
            raise self._too_long(f"{len(prompt)} characters")
        else:
            tokens = self.encode(prompt)
        if len(tokens) > room:
            raise self._too_long(f"{len(tokens)} tokens")
        if not tokens:
            raise BadRequest("text_input is empty. Send a prompt.")
        if max(tokens) >= self.vocabulary:  # On a GPU, it would break every later request too.
            raise BadRequest(
                f"The prompt holds {self.decode([max(tokens)], skip_special_tokens=False)!r}, a "
                "token that the tokenizer has and the model lacks. Take it out."
            )
        return tokens

    def guides_for(self, structure: Structure, count: int) -> list[Guide]:
        if not self.guides:
            raise BadRequest("This model has no structured output.")
        return self.guides.start(structure, count)

    def _too_long(self, size: str) -> BadRequest:
        return BadRequest(
            f"The prompt has {size}, which leaves no room for an answer within the maximum model "
            f"length of {self.max_model_len} tokens. Shorten it, or raise max_model_len in "
            "model.json."
        )


@dataclass(frozen=True)
class Progress:
    """What a generation made since it was last asked."""

    text: str
    tokens: int
    logprobs: list[dict[int, dict[str, Any]]] | None


class Generation:
    def __init__(
        self, language: Language, prompt: list[int], sampling: Sampling, choice: int = 0
    ) -> None:
        self.tokens = list(prompt)
        self.finish_reason: str | None = None
        self.error: Exception | None = None
        self.cumulative_logprob = 0.0
        self.guide: Guide | None = None
        self.limit_comes_first = False
        """Whether an end token that reaches the limit gives `length`, as it does in vLLM 0.11."""
        self._language, self._sampling = language, sampling
        self.prompt_length = self._reported = len(prompt)
        room = language.max_model_len - len(prompt)
        self._limit = min(sampling.max_tokens or room, room)
        self._end_tokens = frozenset(sampling.stop_token_ids).union(
            () if sampling.ignore_eos else language.end_tokens
        )
        self._sampler = Sampler(sampling, prompt, choice)
        self._text = TextStream(
            partial(language.decode, skip_special_tokens=sampling.skip_special_tokens),
            prompt,
            sampling.stop,
            keep_stop=sampling.include_stop_str_in_output,
        )
        self._logprobs: list[dict[int, dict[str, Any]]] = []

    @property
    def done(self) -> bool:
        return self.finish_reason is not None or self.error is not None

    @property
    def unreported(self) -> int:
        return len(self.tokens) - self._reported

    def advance(self, logits: Logits) -> None:
        """Add the token that follows, given the logits of the last one."""
        made = len(self.tokens) - self.prompt_length
        may_stop = made >= self._sampling.min_tokens
        banned = frozenset() if may_stop else self._end_tokens
        if guide := self.guide:
            # Before the logprobs, as in vLLM: they are then shares of what was allowed.
            logits = guide.restrict(logits, may_end=may_stop and not self._sampling.ignore_eos)
            banned = banned.difference(guide.ends)
        token = self._sampler.choose(logits, banned)
        self.tokens.append(token)
        if self._sampling.logprobs is not None:
            self._record(top_logprobs(logits, token, self._sampling.logprobs), token)
        ends = token in self._end_tokens
        if guide:
            ends |= token in guide.ends
            if not ends:
                guide.accept(token)
        shown = not ends or self._sampling.include_stop_str_in_output
        cut = shown and self._text.add(token, may_stop=may_stop)
        full = made + 1 >= self._limit
        if ends or cut or full:
            stopped = cut or (ends and not (full and self.limit_comes_first))
            self.finish_reason = "stop" if stopped else "length"
            self._text.end()

    def report(self) -> Progress:
        logprobs = None if self._sampling.logprobs is None else self._logprobs
        progress = Progress(self._text.take(), self.unreported, logprobs)
        self._reported, self._logprobs = len(self.tokens), []
        return progress

    def _record(self, best: dict[int, tuple[float, int]], token: int) -> None:
        self.cumulative_logprob += best[token][0]
        decode = partial(self._language.decode, skip_special_tokens=False)
        self._logprobs.append(
            {
                each: {"logprob": logprob, "rank": rank, "decoded_token": decode([each])}
                for each, (logprob, rank) in best.items()
            }
        )
