"""Tell a model of its tools: through its template if that can, and otherwise in plain turns."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tritonup.client.chat import ChatTemplate
from tritonup.errors import InferenceError

Turn = dict[str, Any]
OPEN, CLOSE = "<tool_call>", "</tool_call>"

_PROBE = {"name": "probe", "description": "Tries the template.", "parameters": {"type": "object"}}
_PROBE_CALL = re.compile(
    rf'({OPEN}\s*)?\{{\s*"name":\s*"probe",\s*"(arguments|parameters)":\s*\{{\s*"depth":\s*7'
)


class Dialect(NamedTuple):
    """How a model writes a call. The default is that of Hermes and Qwen."""

    native: bool = False
    """Whether its template lists tools, and writes calls as JSON that the front can read."""
    tagged: bool = True
    key: str = "arguments"

    def opening(self, name: str) -> str:
        """A call as far as its arguments."""
        return f'{OPEN}\n{{"name": "{name}", "{self.key}":'[0 if self.tagged else len(OPEN) + 1 :]

    def written(self, name: str, arguments: Any) -> str:
        call = json.dumps({"name": name, self.key: arguments}, ensure_ascii=False)
        return f"{OPEN}\n{call}\n{CLOSE}" if self.tagged else call


def find_dialect(template: ChatTemplate) -> Dialect:
    """Have the template write a call, and look at it."""
    function = {"name": "probe", "arguments": {"depth": 7}}
    call = {"id": "123456789", "type": "function", "function": function}
    turns: list[Turn] = [
        {"role": "user", "content": "Go on."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Done.", "tool_call_id": call["id"]},
    ]
    try:
        text = template.render(turns, tools=[{"type": "function", "function": _PROBE}])
    except InferenceError:
        return Dialect()
    found = _PROBE_CALL.search(text)
    if not found or str(_PROBE["description"]) not in text:
        return Dialect()
    return Dialect(native=True, tagged=bool(found[1]), key=found[2])


def with_note(turns: list[Turn], note: str) -> list[Turn]:
    """In the first turn, since some templates refuse a system message and others bring one."""
    if not note:
        return turns
    first, *rest = turns
    if first["role"] not in ("system", "user"):
        return [{"role": "user", "content": note}, *turns]
    parts = [first["content"], note] if first["role"] == "system" else [note, first["content"]]
    return [first | {"content": "\n\n".join(parts)}, *rest]


def fold(turns: list[Turn], tools: Sequence[Mapping[str, Any]], dialect: Dialect) -> list[Turn]:
    """The conversation with its tools, calls and results written out as text."""
    plain: list[Turn] = []
    for before, turn in zip([None, *turns], turns, strict=False):
        if turn["role"] != "tool":
            functions = (call["function"] for call in turn.get("tool_calls", ()))
            calls = [dialect.written(one["name"], one["arguments"]) for one in functions]
            role, text = turn["role"], "\n".join(filter(None, [turn["content"], *calls]))
        else:
            role, text = "user", f"<tool_response>\n{turn['content']}\n</tool_response>"
        if before and before["role"] == "tool" and role == "user":  # Roles must often alternate.
            plain[-1]["content"] += f"\n{text}"
        else:
            plain.append({"role": role, "content": text})
    if not tools:
        return plain
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    example = dialect.written("NAME", {"ARGUMENT": "VALUE"})
    return with_note(
        plain, f"You can call these functions:\n{listed}\nTo call one, write:\n{example}"
    )
