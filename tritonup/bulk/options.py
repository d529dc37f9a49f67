"""What a caller can choose about a run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tritonup.errors import TritonupError

if TYPE_CHECKING:
    from tritonup.client.chat import ChatTemplate

MOST_CONCURRENCY = 1024


class BulkError(TritonupError):
    """A run cannot start, or cannot go on. No row is to blame, and none is marked."""


class ServerLostError(BulkError):
    """The server went away during the run, and stayed away."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each is also an option of `tritonup infer`; `tritonup docs requests` explains them."""

    version: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    chat: "ChatTemplate | None" = None
    columns: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    """For an input, the column or key that holds it, or several that make up its vector."""
    decimal: Literal["point", "comma"] | None = None

    concurrency: int | None = None
    batch_size: int | None = None
    patience: float = 120
    keep_going: bool = False
    give_up_on: Collection[int] = ()
    """The `line` of each row that is to be recorded as failed, and not sent."""

    # These concern only files.
    format: Literal["lines", "jsonl", "csv"] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: bool = True
    skip_lines: int = 0
    any_release: bool = False

    def __post_init__(self) -> None:
        rules = {
            f"concurrency must be from 1 to {MOST_CONCURRENCY}": self.concurrency is None
            or 1 <= self.concurrency <= MOST_CONCURRENCY,
            "batch size must be at least 1": self.batch_size is None or self.batch_size >= 1,
            "patience must not be negative": self.patience >= 0,
            "number of lines to skip must not be negative": self.skip_lines >= 0,
            "decimal mark must be `point` or `comma`": self.decimal in (None, "point", "comma"),
            "format must be `lines`, `jsonl` or `csv`": self.format
            in (None, "lines", "jsonl", "csv"),
            "delimiter must be one character other than a quote or a line end": self.delimiter
            is None
            or (len(self.delimiter) == 1 and self.delimiter not in '"\r\n'),
        }
        for rule, holds in rules.items():
            if not holds:
                raise BulkError(f"The {rule}.")
