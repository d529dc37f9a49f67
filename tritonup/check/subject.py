"""What `tritonup check` was asked about."""

from dataclasses import dataclass
from pathlib import Path

from tritonup.app.source import AppSpec
from tritonup.check.run import CheckResult, check_repository, check_script
from tritonup.settings import Settings


@dataclass(frozen=True)
class Subject:
    """A repository or an app, with the settings of the stack that serves it, if one was named."""

    place: Path | AppSpec
    settings: Settings | None = None
    is_readable: bool = True
    """If not, `place` is the stack's file, which has errors."""

    def check(self, stack_file: Path | None = None) -> CheckResult:
        if isinstance(self.place, AppSpec):
            return check_script(self.place, self.settings, stack_file=stack_file)
        return check_repository(self.place, self.settings, stack_file=stack_file)
