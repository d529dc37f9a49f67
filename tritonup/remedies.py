"""What to do about the errors that models often raise, told from their text."""

import re

# These come with the driver or the image.
CUDA_LIBRARY = r"lib(?:cu(?:da|dnn|blas|fft|rand|sparse|solver|pti)|nv|nccl)[\w-]*\.so"
_MODULE = re.compile(r"No module named '([\w.]+)'")
_LIBRARY = re.compile(r"(lib[\w.+-]+): cannot open shared object file")
_MODEL = re.compile(r"Model '([^']+)' is not ready")


def missing_module(error: str) -> str:
    """The module that a model failed to import, or nothing."""
    return _first(_MODULE, error)


def missing_library(error: str) -> str:
    """The system's library that a package failed to load, or nothing."""
    return _first(_LIBRARY, error)


def remedy(error: str) -> str:
    """The next step, or nothing if the error does not tell it."""
    if module := missing_module(error):
        # Importing it loads every check, and this runs only after a failure.
        from tritonup.check.package_names import requirement_for

        file = "requirements.txt in the model's or the script's folder"
        if line := requirement_for(module):
            return f"Add the line `{line}` to {file}."
        return (
            f"Add the package that provides `{module}` to {file}. If it is your own code, put it "
            "beside the file that imports it."
        )
    if (library := missing_library(error)) and not re.match(CUDA_LIBRARY, library):
        opencv = "For OpenCV, require `opencv-python-headless` in place of `opencv-python`. "
        return (
            f"{opencv if library.startswith('libGL.') else ''}To get `{library}`, list Ubuntu's "
            "package for it in apt.txt beside requirements.txt, as `tritonup docs python-models` "
            "shows."
        )
    if model := _first(_MODEL, error):
        return f"It calls `{model}`, which is not being served. Add that to the setting `models`."
    return ""


def _first(pattern: re.Pattern[str], error: str) -> str:
    found = pattern.search(error)
    return found[1] if found else ""
