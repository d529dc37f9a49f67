"""What to do about the errors that models often raise, told from their text."""

import re

_MISSING_MODULE = re.compile(r"No module named '([\w.]+)'")
_MISSING_MODEL = re.compile(r"Model '([^']+)' is not ready")


def missing_module(error: str) -> str:
    """The module that a model failed to import, or nothing."""
    found = _MISSING_MODULE.search(error)
    return found[1] if found else ""


def missing_model(error: str) -> str:
    """The model that another called in vain, or nothing."""
    found = _MISSING_MODEL.search(error)
    return found[1] if found else ""


def remedy(error: str) -> str:
    """The next step, or nothing if the error does not tell it."""
    if module := missing_module(error):
        return (
            f"Add the package that provides `{module}` to the requirements.txt beside the model's "
            "config or script. If it is your own code, put it beside the file that imports it."
        )
    if model := missing_model(error):
        return f"It calls `{model}`, which is not being served. Add that to the setting `models`."
    return ""
