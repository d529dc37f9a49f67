"""The forms that an answer can be held to."""

import json
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from tritonup.openai import schemas
from tritonup.openai.errors import invalid
from tritonup.openai.shapes import Shape, listed


class Constraint(NamedTuple):
    rule: dict[str, Any]
    """As vLLM takes it, with one key."""
    param: str
    """The parameter to blame if the engine refuses it."""
    note: str = ""
    """What to tell the model. The rule alone shows it neither the fields nor their meaning."""


class NamedSchema(Shape):
    name: str = ""
    description: str = ""
    schema_: Annotated[dict[str, Any], Field(alias="schema")]
    strict: bool = False
    """The schema is enforced either way."""


class ResponseFormat(Shape):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    def constraint(self, param: str, schema_param: str) -> Constraint | None:
        if (self.type == "json_schema") != bool(self.json_schema):
            raise invalid(param, f'`{param}` needs a schema if its type is "json_schema", only.')
        if not self.json_schema:
            return Constraint({"json_object": True}, param) if self.type != "text" else None
        schema, purpose = self.json_schema.schema_, self.json_schema.description
        schemas.check(schema, schema_param)
        shown = json.dumps(schema, ensure_ascii=False)
        note = f"{purpose}\nAnswer with JSON that follows this schema: {shown}".lstrip()
        return Constraint({"json": schemas.closed(schema)}, param, note)


class StructuredOutputs(Shape):
    """vLLM's own parameter, for what `response_format` cannot say."""

    choice: (
        Annotated[list[Annotated[str, Field(min_length=1, max_length=256)]], listed(1000)] | None
    ) = None
    regex: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    json_: Annotated[dict[str, Any] | None, Field(alias="json")] = None

    def constraint(self) -> Constraint:
        param = "structured_outputs"
        if len(rule := self.model_dump(by_alias=True, exclude_unset=True)) != 1:
            raise invalid(param, f"`{param}` must have one of `choice`, `regex` and `json`.")
        if self.json_ is not None:
            schemas.check(self.json_, f"{param}.json")
            rule = {"json": schemas.closed(self.json_)}
        return Constraint(rule, param)


def chosen(form: ResponseFormat | None, own: StructuredOutputs | None) -> Constraint | None:
    param = "response_format"
    usual = form.constraint(param, f"{param}.json_schema.schema") if form else None
    if usual and own:
        raise invalid("structured_outputs", "Send `structured_outputs` or `response_format`.")
    return own.constraint() if own else usual
