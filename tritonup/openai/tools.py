"""The tools that a request offers, and the rule that makes a model call one."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from tritonup.openai import schemas
from tritonup.openai.errors import invalid, unsupported
from tritonup.openai.formats import Constraint
from tritonup.openai.shapes import Refused, Shape

_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
_CHOICES = '"none", "auto", "required", or {"type": "function", "function": {"name": …}}'


class Function(Shape):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]
    description: str = ""
    parameters: dict[str, Any] | None = None
    strict: bool = False

    @property
    def arguments(self) -> dict[str, Any]:
        """Their schema, which always describes an object."""
        return {"type": "object"} | self.parameters if self.parameters else _NO_ARGUMENTS


class Tool(Shape):
    refused: ClassVar[Refused] = {"custom": ("Only tools of the type `function` are.",)}

    type: Literal["function"]
    function: Function


@dataclass(frozen=True)
class Offer:
    functions: dict[str, Function]
    mode: Literal["auto", "required", "named"]
    parallel: bool

    @property
    def listed(self) -> list[dict[str, Any]]:
        """As chat templates take them."""
        return [
            {
                "type": "function",
                "function": {
                    "name": name,
                    "description": function.description,
                    "parameters": function.parameters or {"type": "object", "properties": {}},
                },
            }
            for name, function in self.functions.items()
        ]

    def arguments(self, name: str) -> Constraint:
        return Constraint({"json": schemas.closed(self.functions[name].arguments)}, "tools")

    def constraint(self, answer: Constraint | None, key: str) -> Constraint | None:
        """`answer` is the form of an answer that is no call, and `key` names a call's arguments."""
        if self.mode == "named":
            return self.arguments(*self.functions)
        if self.mode == "auto" and not answer:
            return None
        joined = schemas.Joined("tools")
        calls = [
            {
                "type": "object",
                "properties": {
                    "name": {"type": "string", "enum": [name]},
                    key: joined.add(schemas.closed(function.arguments)),
                },
                "required": ["name", key],
                "additionalProperties": False,
            }
            for name, function in self.functions.items()
        ]
        schema: dict[str, Any] = {"anyOf": calls}
        if self.mode == "auto" and answer:
            if answer.rule.keys() & {"choice", "regex"}:
                raise unsupported(
                    answer.param, "A choice or a regex leaves no way to call `tools`."
                )
            schema = {"anyOf": [*calls, joined.add(answer.rule.get("json", {"type": "object"}))]}
        elif self.parallel:
            schema = {"type": "array", "items": schema, "minItems": 1}
        return Constraint({"json": joined.finish(schema)}, "tools")


def offer(tools: list[Tool], choice: Any, *, parallel: bool, formatted: bool) -> Offer | None:
    functions = {tool.function.name: tool.function for tool in tools}
    if len(functions) < len(tools):
        raise invalid("tools", "Two of `tools` have the same name. Rename one.")
    mode, names = _read_choice(choice)
    if not tools and mode not in ("none", "auto"):
        raise invalid("tool_choice", "`tool_choice` asks for a call, and there are no `tools`.")
    for name in names or ():
        if name not in functions:
            raise invalid(
                "tool_choice", f"`tool_choice` names `{name[:128]}`, which `tools` lacks."
            )
    chosen = {name: one for name, one in functions.items() if names is None or name in names}
    if mode == "none" or not chosen:
        return None
    for place, (name, function) in enumerate(functions.items()):
        if name in chosen and (function.strict or formatted or mode != "auto"):
            schemas.check(function.arguments, f"tools[{place}].function.parameters")
    only_one = mode == "required" and len(chosen) == 1 and not parallel
    return Offer(chosen, "named" if only_one else mode, parallel)


def _read_choice(choice: Any) -> tuple[Any, list[str] | None]:
    """The mode, and the names to which it limits the tools."""
    match choice:
        case "none" | "auto" | "required":
            return choice, None
        case {"type": "function", "function": {"name": str(name)}}:
            return "named", [name]
        case {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto" | "required" as mode, "tools": [_, *_] as allowed},
        }:
            named = [_read_choice(one) for one in allowed]
            if all(kind == "named" for kind, _ in named):
                return mode, [name for _, names in named for name in names or ()]
    raise invalid("tool_choice", f"`tool_choice` must be {_CHOICES}.")
