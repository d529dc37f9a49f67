"""The front's settings file, which may change while it runs."""

import logging
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError
from pydantic.alias_generators import to_camel

from tritonup.errors import SettingsError

RECHECK_SECONDS = 1.0
"""How long a change of the settings or of a model may go unnoticed."""

_log = logging.getLogger(__name__)


class FrontSettings(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, extra="forbid", frozen=True, strict=True
    )

    aliases: dict[str, str] = {}
    """From a name that callers use to a model of the repository."""
    structured_output: Literal["auto", "structured_outputs", "guided_decoding"] = "auto"
    """vLLM's name for it, which changed with Triton 25.11."""
    max_requests: PositiveInt | None = None
    """How many may run or wait in Triton for each model. By default the model decides."""
    max_json_bytes: PositiveInt = 8 * 2**20
    max_audio_bytes: PositiveInt = 25 * 2**20

    def to_file(self) -> bytes:
        """Without the defaults, so that a front of another version can read it too."""
        return f"{self.model_dump_json(by_alias=True, exclude_defaults=True, indent=2)}\n".encode()


class SettingsFile:
    """A file that is broken at the start raises. One that breaks later changes nothing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._settings = self._read()
        self._checked = time.monotonic()
        self._complaint = ""

    def current(self) -> FrontSettings:
        if (now := time.monotonic()) - self._checked > RECHECK_SECONDS:
            self._checked = now
            try:
                self._settings, self._complaint = self._read(), ""
            except SettingsError as error:
                if self._complaint != str(error):
                    self._complaint = str(error)
                    _log.warning("%s The previous settings stay in force.", error)
        return self._settings

    def _read(self) -> FrontSettings:
        try:
            content = self._path.read_bytes().removeprefix(b"\xef\xbb\xbf")
            return FrontSettings.model_validate_json(content)
        except OSError as error:
            raise SettingsError(f"Cannot read {self._path}: {error.strerror}.") from None
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = "".join(f"`{part}` in " for part in first["loc"][:1])
            raise SettingsError(f"Correct {place}{self._path}: {first['msg']}.") from None
