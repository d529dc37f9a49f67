"""`--prompt`: a text in which `{name}` stands for a row's column."""

import json
import re
from collections.abc import Mapping
from typing import Any

from tritonup.bulk.options import BulkError

# A name starts with no quote, so that an example such as {"label": "spam"} stays as it is.
_COLUMN = r"""\{ *(?P<name>[^{}"'\s][^{}\n]*?) *\}"""
_PLAIN, _DOUBLED = re.compile(_COLUMN), re.compile(rf"\{{\{{|\}}\}}|{_COLUMN}")


class Prompt:
    def __init__(self, template: str) -> None:
        self._template = template
        # Nested JSON ends in `}}`, but never has `{{`. Whoever writes that doubles every brace.
        self._marks = _DOUBLED if "{{" in template else _PLAIN
        marks = self._marks.finditer(template)
        self.names = tuple(dict.fromkeys(mark["name"] for mark in marks if mark["name"]))
        if not self.names:
            raise BulkError(
                "The prompt names no column, so every row would send the same. Put a column's "
                "name in single braces, as in --prompt 'Summarise: {text}'."
            )

    def fill(self, values: Mapping[str, Any]) -> str:
        """In one pass, so that braces in a row's own text stay text."""
        return self._marks.sub(
            lambda mark: _text(values[mark["name"]]) if mark["name"] else mark[0][0], self._template
        )


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)
