"""Find a model's inputs in a row."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from tritonup.bulk.numbers import parse_number
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.prompt import Prompt
from tritonup.client import Signature, TensorSpec
from tritonup.client.values import describe, takes_one_text
from tritonup.errors import InferenceError, suggest

_PROMPT_NAMES = ("text_input", "prompt", "messages", "text")


def fold(name: object) -> str:
    return str(name).strip().casefold()


def listing(names: Iterable[object]) -> str:
    shown = [f"`{str(name).strip()[:40]}`" for name in names]
    return ", ".join(shown[:12]) + (", …" if len(shown) > 12 else "")


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


class Fields:
    """Which columns or keys feed which inputs. Names match in any letter case."""

    def __init__(self, signature: Signature, options: Options) -> None:
        self._signature, self._decimal = signature, options.decimal
        # A column that happens to be called `stream` or `image` must not steer a language model.
        specs = signature.required_inputs if signature.generates_text else signature.inputs
        self._specs = {spec.name: spec for spec in specs}
        self._chosen = {
            name: (columns,) if isinstance(columns, str) else tuple(columns)
            for name, columns in options.columns.items()
        }
        for name in self._chosen.keys() - self._specs.keys():
            raise BulkError(
                f"There is no input `{name}`.{suggest(name, self._specs)} {describe(signature)}"
            )
        candidates = signature.required_inputs or specs
        self._only = candidates[0] if len(candidates) == 1 else None
        self._last: tuple[tuple[Any, ...], dict[str, tuple[Any, ...]]] | None = None
        self._prompt = None if options.prompt is None else Prompt(options.prompt)
        if self._prompt and not (self._only and takes_one_text(self._only)):
            raise BulkError(f"--prompt is for a model that takes one text. {describe(signature)}")
        if self._prompt and self._only and self._only.name in self._chosen:
            raise BulkError("The prompt names the columns to send, so leave out --column.")

    def match(self, keys: Iterable[Any]) -> dict[str, tuple[Any, ...]]:
        """The keys of each input, among these."""
        keys = tuple(keys)
        if self._last is None or self._last[0] != keys:
            found = {name: self._keys_of(spec, keys) for name, spec in self._specs.items()}
            self._last = keys, {name: own for name, own in found.items() if own}
        return self._last[1]

    def values(self, row: Any, *, typed: bool) -> dict[str, Any]:
        """The value of each input. Unless `typed`, the row holds only text, as a CSV file does."""
        if not isinstance(row, Mapping) or list(row) == ["b64"]:
            if self._only is None:
                raise InferenceError(f"The row needs a key per input. {describe(self._signature)}")
            if self._prompt and not set(self._prompt.names) <= {"text", "1"}:
                raise InferenceError("The row has no columns, so the prompt must call it {text}.")
            if self._prompt:
                return {self._only.name: _filled(self._prompt, [row] * len(self._prompt.names))}
            return {self._only.name: self._value(self._only, "The row", row, typed)}
        values: dict[str, Any] = {}
        for name, keys in self.match(row).items():
            spec = self._specs[name]
            if spec.optional and all(_is_blank(row[key]) for key in keys):
                continue
            if self._prompt and spec is self._only:
                values[name] = _filled(self._prompt, [row[key] for key in keys])
                continue
            own = [self._value(spec, f"`{key}`", row[key], typed) for key in keys]
            values[name] = own if len(own) > 1 else own[0]
        return values

    def numeric_texts(self, row: Any) -> list[str]:
        """The texts of a row that will be read as numbers."""
        numeric = [name for name, spec in self._specs.items() if spec.datatype != "BYTES"]
        if not numeric or not isinstance(row, Mapping):
            return [row] if numeric and isinstance(row, str) else []
        try:
            keys = self.match(row)
        except InferenceError:
            return []
        cells = (row[key] for name in numeric for key in keys.get(name, ()))
        return [cell for cell in cells if isinstance(cell, str)]

    def _keys_of(self, spec: TensorSpec, keys: tuple[Any, ...]) -> tuple[Any, ...]:
        if self._prompt and spec is self._only:
            return tuple(_named_in_prompt(name, keys) for name in self._prompt.names)
        if spec.name in self._chosen:
            return tuple(self._key(spec, [name], keys) for name in self._chosen[spec.name])
        if spec.optional and fold(spec.name) not in map(fold, keys):
            return ()
        names = _PROMPT_NAMES if self._signature.generates_text else [spec.name]
        return (self._key(spec, names, keys),)

    def _key(self, spec: TensorSpec, names: Iterable[str], keys: tuple[Any, ...]) -> Any:
        names = list(names)
        found = [key for key in keys if key == names[0]]
        found = found or [key for key in keys if fold(key) in map(fold, names)]
        if len(found) == 1:
            return found[0]
        option = "--column NAME" if spec is self._only else f"--column {spec.name}=NAME"
        problem = (
            f"Each of {listing(found)} could hold the model's input `{spec.name}`."
            if found
            else f"No column or key is named `{names[0]}`. The row has {listing(keys) or 'none'}."
        )
        raise InferenceError(f"{problem} Choose the one to send with {option}.")

    def _value(self, spec: TensorSpec, label: str, value: Any, typed: bool) -> Any:
        if value is None or (not typed and _is_blank(value)):
            raise InferenceError(f"{label} has no value.")
        if not typed and takes_one_text(spec) and isinstance(value, int | float):
            return str(value)  # A workbook's cell, which a CSV file would hold as text.
        if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
            return value["bytes"]  # An image or a sound, as Hugging Face's data sets store it.
        if not isinstance(value, str) or takes_one_text(spec):
            return value
        if value.lstrip().startswith("["):
            try:
                return json.loads(value)
            except (ValueError, RecursionError):
                raise InferenceError(f"{label} is not a JSON list, such as [1, 2].") from None
        return value if spec.datatype == "BYTES" else parse_number(value, self._decimal)


def _named_in_prompt(name: str, keys: tuple[Any, ...]) -> Any:
    found = [name] if name in keys else [key for key in keys if fold(key) == fold(name)]
    if len(found) != 1:
        raise InferenceError(
            f"The prompt has {{{name}}}, and the row has {listing(keys) or 'no column'}. Name one "
            "of those, or write {{ and }} for braces that are only text."
        )
    return found[0]


def _filled(prompt: Prompt, values: list[Any]) -> str:
    if all(map(_is_blank, values)):
        raise InferenceError(f"There is no value for {listing(prompt.names)}.")
    return prompt.fill(dict(zip(prompt.names, values, strict=True)))
