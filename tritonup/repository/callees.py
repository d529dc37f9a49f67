"""The models that a Python model's code calls, which Triton calls business logic scripting."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from tritonup.repository.config import composed
from tritonup.repository.files import Listing
from tritonup.repository.findings import FaultyFile
from tritonup.repository.text import read_text

if TYPE_CHECKING:
    from tritonup.code.program import Use

_REQUEST = "InferenceRequest"
_MOST_SEARCHED = 200


def read_callees(folder: Path, listing: Listing, starts: Iterable[str]) -> dict[str, "Use"]:
    """By name, the surest call of each. `starts` has the `model.py` of each served version."""
    if not _mentions_requests(folder, listing):
        return {}
    from tritonup.code.program import Program  # It imports this package.

    found: dict[str, Use] = {}
    for start in starts:
        program = Program(folder, listing.files, start, start.partition("/")[0])
        # Code that loads models itself may make up their names.
        loads = program.mentions(r"\b(is_model_ready|pb\w*\.load_model|utils\.load_model)\(")
        for call in program.given_to(_REQUEST, 4, "model_name"):
            call = call._replace(sure=False, exact=False) if loads else call
            name = composed(call.value)
            if name and (name not in found or call[3:] > found[name][3:]):
                found[name] = call
    return found


def _mentions_requests(folder: Path, listing: Listing) -> bool:
    """Far quicker than following the code, which few models need."""
    code = sorted((p for p in listing.files if p.endswith(".py")), key=lambda p: p.count("/"))
    for path in islice(code, _MOST_SEARCHED):
        with suppress(FaultyFile):
            if _REQUEST in read_text(folder / path):
                return True
    return False
