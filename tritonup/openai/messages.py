"""A conversation, from OpenAI's form to the one that chat templates read."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, model_validator
from pydantic_core import from_json

from tritonup.errors import InferenceError
from tritonup.openai.errors import invalid
from tritonup.openai.language import Language
from tritonup.openai.shapes import Refused, Shape, fault, listed
from tritonup.openai.tool_prompt import Turn, with_note

MOST_MESSAGES = 10_000
# For each type of part, the key of its text.
_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


def _joined(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts = []
    for place, part in enumerate(content):
        kind = part.get("type") if isinstance(part, dict) else None
        if isinstance(kind, str) and kind not in _PARTS:
            raise fault(f"Part {place} is `{kind[:40]}`, and only text is read.", "unsupported")
        if not isinstance(kind, str) or not isinstance(text := part.get(_PARTS[kind]), str):
            raise fault(f'Part {place} must be like {{"type": "text", "text": "Hello"}}')
        texts.append(text)
    return "\n".join(texts)


Content = Annotated[str, BeforeValidator(_joined)]


class _Function(Shape):
    echoed = True

    name: str
    arguments: str = ""


class _ToolCall(Shape):
    echoed = True

    id: str = ""
    type: Literal["function"] = "function"
    function: _Function


class Message(Shape):
    echoed = True
    refused: ClassVar[Refused] = {
        "audio": ("Only text is read.",),
        "function_call": ("Use `tool_calls`.",),
    }

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content | None = None
    refusal: str | None = None
    name: str | None = None
    tool_calls: Annotated[list[_ToolCall], listed(128, 0)] = []  # noqa: RUF012
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> "Message":
        if self.content is None and not (self.tool_calls or self.refusal):
            raise fault("", "missing", "content")
        if self.role == "tool" and self.tool_call_id is None:
            raise fault("", "missing", "tool_call_id")
        if self.tool_calls and self.role != "assistant":
            raise fault("Only the assistant calls tools", key="tool_calls")
        return self

    def turn(self) -> Turn:
        role = "system" if self.role == "developer" else self.role
        turn: Turn = {"role": role, "content": self.content or self.refusal or ""}
        if self.name:
            turn["name"] = self.name
        if self.tool_call_id is not None:
            turn["tool_call_id"] = _short(self.tool_call_id)
        if self.tool_calls:
            turn["tool_calls"] = list(map(_call, self.tool_calls))
        return turn


def _call(call: _ToolCall) -> dict[str, Any]:
    """Templates write the arguments as JSON themselves, and would quote a string."""
    try:
        arguments = from_json(call.function.arguments or "{}")
    except ValueError:  # A call that was cut short is still part of the history.
        arguments = call.function.arguments
    function = {"name": call.function.name, "arguments": arguments}
    return {"id": _short(call.id), "type": "function", "function": function}


def _short(call_id: str) -> str:
    """Mistral's templates take only ids of nine characters."""
    return sha256(call_id.encode()).hexdigest()[:9]


def render(
    language: Language,
    turns: list[Turn],
    param: str,
    *,
    tools: Sequence[Mapping[str, Any]] = (),
    note: str = "",
    variables: Mapping[str, Any] | None = None,
) -> str:
    if not language.template:
        raise invalid(
            "model",
            "This model has no chat template. Call /v1/completions, or save a template as "
            "chat_template.jinja beside its model.json.",
        )
    try:
        return language.prompter.prompt(with_note(turns, note), tools, variables)
    except InferenceError as error:
        raise invalid(param, str(error)) from None
