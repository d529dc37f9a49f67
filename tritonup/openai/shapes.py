"""Validate a request's parameters, so that a fault is told by its parameter's name."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from tritonup.errors import suggest
from tritonup.openai.errors import ApiError, invalid, unsupported

Refused = Mapping[str, tuple[Any, ...]]
"""For each parameter, why it cannot be honoured, and then the values that ask for nothing."""
AnyShape = TypeVar("AnyShape", bound="Shape")


class Shape(BaseModel):
    """A JSON object, in which null counts as left out."""

    model_config = ConfigDict(strict=True, protected_namespaces=(), allow_inf_nan=False)
    refused: ClassVar[Refused] = {}
    echoed: ClassVar[bool] = False
    """Whether clients send back what they were given, with keys that their libraries added."""

    @model_validator(mode="before")
    @classmethod
    def _sift(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise fault("It must be an object")
        fields, kept = cls.model_fields, {}
        for key, value in given.items():
            if value is None:
                continue
            if key in cls.refused:
                reason, *harmless = cls.refused[key]
                if value not in harmless:
                    raise fault(reason, "unsupported", key)
            elif key in fields or any(key == field.alias for field in fields.values()):
                kept[key] = value
            elif not cls.echoed:
                raise fault(suggest(key[:64], fields) or " Leave it out.", "unknown", key[:64])
        return kept


class Request(Shape):
    model: Annotated[str, Field(min_length=1, max_length=256)]


def fault(reason: str, kind: str = "invalid", key: str = "") -> PydanticCustomError:
    """For a validator to raise."""
    return PydanticCustomError(kind, "", {"reason": reason, "key": key})


def validate(shape: type[AnyShape], given: Any) -> AnyShape:
    try:
        return shape.model_validate(given)
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
    context = first.get("ctx", {})
    path = [*first["loc"], *filter(None, [context.get("key")])]
    param = "".join(f"[{p}]" if isinstance(p, int) else f".{p[:64]}" for p in path).lstrip(".")
    reason = context.get("reason") or first["msg"]
    if not param:
        raise invalid(None, "The request's body must be a JSON object.")
    if first["type"] == "missing":
        raise ApiError(400, "missing_required_parameter", f"`{param}` is required.", param)
    if first["type"] == "unknown":
        raise ApiError(400, "unknown_parameter", f"There is no parameter `{param}`.{reason}", param)
    if first["type"] == "unsupported":
        raise unsupported(param, reason)
    raise invalid(param, f"`{param}` is not valid. {reason.rstrip('.')}.")


def listed(most: int, least: int = 1) -> Any:
    return Field(min_length=least, max_length=most, fail_fast=True)


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def without_token_ids(advice: str) -> BeforeValidator:
    """For a text, or a list of texts."""

    def texts(given: Any) -> Any:
        if isinstance(given, list) and given and isinstance(given[0], int | list):
            raise fault(f"Send text, since token ids differ between models. {advice}")
        return _as_list(given)

    return BeforeValidator(texts)


Text = Annotated[str, Field(min_length=1)]
ONE_OR_MORE = BeforeValidator(_as_list)
