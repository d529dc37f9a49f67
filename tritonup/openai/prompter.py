"""Fit a conversation to what a model's chat template can take. OpenAI takes nearly any."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from tritonup.client.chat import ChatTemplate
from tritonup.errors import InferenceError
from tritonup.openai.tool_prompt import Turn, find_dialect, fold

Tools = Sequence[Mapping[str, Any]]
_PROBE = "Is this shown?"


class Prompter:
    """It tries the template out, since some drop what they do not expect without a word."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self.dialect = find_dialect(template)
        asked = [{"role": "user", "content": _PROBE}]
        self._in_parts = not _shows(template, asked) and _shows(template, _in_parts(asked))
        told, user = {"role": "system", "content": _PROBE}, {"role": "user", "content": "Go on."}
        self._reads_system, self._reads_later_system = (
            _shows(template, _in_parts(turns) if self._in_parts else turns)
            for turns in ([told, user], [user, told])
        )

    def prompt(self, turns: list[Turn], tools: Tools, variables: Mapping[str, Any] | None) -> str:
        """Each form is plainer than the last. Raises `InferenceError` if none is taken."""
        if not self._reads_later_system:
            later = (t | {"role": "user"} if t["role"] == "system" else t for t in turns[1:])
            turns = [turns[0], *later]
        if tools or any("tool_calls" in turn or turn["role"] == "tool" for turn in turns):
            if self.dialect.native:  # Even so, it may refuse parallel calls.
                with suppress(InferenceError):
                    return self._render(turns, tools or None, variables)
            turns = fold(turns, tools, self.dialect)
        if self._reads_system or turns[0]["role"] != "system":
            with suppress(InferenceError):
                return self._render(turns, None, variables)
        return self._render(_alternating(turns), None, variables)

    def _render(
        self, turns: list[Turn], tools: Tools | None, variables: Mapping[str, Any] | None
    ) -> str:
        shown = _in_parts(turns) if self._in_parts else turns
        return self._template.render(shown, tools=tools, variables=variables)


def _shows(template: ChatTemplate, turns: list[Turn]) -> bool:
    try:
        return _PROBE in template.render(turns)
    except InferenceError:
        return False


def _in_parts(turns: list[Turn]) -> list[Turn]:
    """As the templates of some models that also see images need it."""
    return [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in turns]


def _alternating(turns: list[Turn]) -> list[Turn]:
    """Only the user and the assistant, and never one of them twice in a row."""
    runs = groupby(turns, lambda turn: "assistant" if turn["role"] == "assistant" else "user")
    return [{"role": role, "content": "\n\n".join(t["content"] for t in run)} for role, run in runs]
