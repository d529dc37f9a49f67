"""`--schema`: hold a language model's answers to a JSON schema, and read their fields."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jsonschema

from tritonup.bulk.options import BulkError
from tritonup.errors import InferenceError
from tritonup.openai import schemas
from tritonup.openai.errors import ApiError
from tritonup.text import decode

_SHOWN = 300
_EXAMPLE = '{"type": "object", "properties": {"topic": {"type": "string"}}, "required": ["topic"]}'
# llguidance refuses these. The portable backend uses it, and vLLM falls back on it.
UNENFORCED = frozenset(
    {"uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems"}
    | {"not", "if", "then", "else", "propertyNames", "unevaluatedProperties"}
    | {"dependencies", "dependentRequired", "dependentSchemas"}
)
FORMATS = (
    "date",
    "time",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uri",
    "uuid",
)


def read_schema(path: Path) -> dict[str, Any]:
    """The schema in a file, bare or wrapped as OpenAI's `response_format` has it."""
    try:
        with path.open("rb") as stream:
            if len(content := stream.read(1 << 20)) == 1 << 20:
                raise BulkError(f"{path} is far too large for a schema. Name another file.")
        found = json.loads(decode(content))
    except OSError as error:
        raise BulkError(f"Cannot read the schema {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise BulkError(f"{path} is not JSON: {error}. A schema looks like {_EXAMPLE}.") from None
    for wrapper in ("json_schema", "schema"):
        if isinstance(found, dict) and "properties" not in found:
            found = found.get(wrapper, found)
    if not isinstance(found, dict):
        raise BulkError(f"{path} is not a JSON object. A schema looks like {_EXAMPLE}.")
    return found


def _unenforced(schema: Any, place: str) -> Iterator[str]:
    """What an engine would refuse in a checked schema, once a server is running."""
    if not isinstance(schema, dict):
        return
    for key in sorted(schema.keys() & UNENFORCED):
        yield f"Remove `{key}` at {place}, and ask for that in a `description` instead."
    if "string" in schema.get("type", "string") and schema.get("format", "uri") not in FORMATS:
        yield f"Remove `format` at {place}, or use one of {', '.join(FORMATS)}."
    for key, value in schema.items():
        if key in ("items", "additionalProperties"):
            yield from _unenforced(value, f"{place}/{key}")
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            for number, part in enumerate(value):
                yield from _unenforced(part, f"{place}/{key}/{number}")
        elif key in ("properties", "patternProperties", "$defs", "definitions"):
            for name, part in value.items():
                yield from _unenforced(part, f"{place}/{key}/{name}")


class AnswerSchema:
    def __init__(self, given: Mapping[str, Any]) -> None:
        schema = dict(given)
        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        try:
            schemas.check(schema, "--schema")  # Which also keeps each `$ref` inside the file.
            kind.check_schema(schema)
        except (ApiError, jsonschema.SchemaError) as error:
            start = "" if isinstance(error, ApiError) else "`--schema` is not a JSON schema: "
            raise BulkError(f"{start}{error.message}") from None
        self.fields: dict[str, Any] = schema.get("properties", {})
        if not self.fields or schema.get("type", "object") != "object":
            raise BulkError(
                "The schema must describe an object, whose `properties` become the columns. It "
                f"looks like {_EXAMPLE}."
            )
        if problem := next(_unenforced(schema, "#"), None):
            raise BulkError(f"A model cannot be held to the schema. {problem}")
        self._validator = kind(schema | {"type": "object"})
        self.rule = json.dumps({"json": schemas.closed(schema | {"type": "object"})})
        """As vLLM takes it."""
        shown = json.dumps(schema, ensure_ascii=False)
        self._request = f"\n\nAnswer with JSON that follows this schema: {shown}"

    def asked_in(self, prompt: Any) -> Any:
        """The rule alone shows the model neither the fields nor what they mean."""
        if isinstance(prompt, str):
            return prompt + self._request
        if isinstance(prompt, list) and prompt and isinstance(last := prompt[-1], dict):
            return [*prompt[:-1], last | {"content": self.asked_in(last.get("content"))}]
        return prompt

    def read(self, text: str, *, at_limit: bool) -> dict[str, Any]:
        shown = f"The answer was: {text[:_SHOWN]}{'…' * (len(text) > _SHOWN)}"
        try:
            answer: dict[str, Any] = json.loads(text, strict=False, parse_constant=int)
        except (ValueError, RecursionError):
            cause = "reached the token limit" if at_limit else "ended"
            raise InferenceError(
                f"The answer {cause} before its JSON was whole. Raise --max-tokens, or bound the "
                f"schema's strings and lists with `maxLength` and `maxItems`. {shown}"
            ) from None
        if fault := jsonschema.exceptions.best_match(self._validator.iter_errors(answer)):
            raise InferenceError(
                f"The answer does not fit the schema: {fault.message[:_SHOWN]}. {shown}"
            )
        return answer
