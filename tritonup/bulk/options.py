"""What a caller can choose about a run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

from tritonup.errors import TritonupError

if TYPE_CHECKING:
    from tritonup.client.chat import ChatTemplate
    from tritonup.openai.adapter import Adapter

MOST_CONCURRENCY = 1024
GIVEN_UP = "Not sent, because of --give-up-on."
InputFormat = Literal["lines", "jsonl", "csv", "json", "batch"]


class BulkError(TritonupError):
    """A run cannot start, or cannot go on. No row is to blame, and none is marked."""


class ServerLostError(BulkError):
    """The server went away during the run, and stayed away."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each is also an option of `tritonup infer`; `tritonup docs files` explains them."""

    version: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    chat: "ChatTemplate | None" = None
    columns: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    """For an input, the column or key that holds it, or several that make up its vector."""
    decimal: Literal["point", "comma"] | None = None
    prompt: str | None = None
    """The text to send for each row, in which `{name}` stands for a column."""
    schema: Mapping[str, Any] | None = None
    """The JSON schema of a language model's answers, whose fields become the outputs."""

    concurrency: int | None = None
    batch_size: int | None = None
    patience: float = 120
    keep_going: bool = False
    give_up_on: Collection[int] = ()
    """The `line` of each row that is to be recorded as failed, and not sent."""

    # These concern only files.
    format: InputFormat | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quoting: Literal["csv", "none"] | None = None
    header: bool = True
    one_header: bool = False
    """Whether a later row that looks like another header is data."""
    skip_lines: int = 0
    sheet: str | None = None
    keep: Sequence[str] | None = None
    """The input's columns to write beside the results, if not all."""
    any_release: bool = False
    adapter: "Callable[[], Adapter] | None" = None
    """Opens an `Adapter`, for a Batch file on a target that runs no OpenAI front."""

    def __post_init__(self) -> None:
        rules = {
            f"concurrency must be from 1 to {MOST_CONCURRENCY}": self.concurrency is None
            or 1 <= self.concurrency <= MOST_CONCURRENCY,
            "batch size must be at least 1": self.batch_size is None or self.batch_size >= 1,
            "patience must not be negative": self.patience >= 0,
            "number of lines to skip must not be negative": self.skip_lines >= 0,
            "decimal mark must be `point` or `comma`": self.decimal in (None, "point", "comma"),
            "format must be `lines`, `jsonl`, `csv`, `json` or `batch`": self.format
            in (None, *get_args(InputFormat)),
            "quoting must be `csv` or `none`": self.quoting in (None, "csv", "none"),
            "columns to keep must be a list": not isinstance(self.keep, str),
            "delimiter must be one character other than a quote or a line end": self.delimiter
            is None
            or (len(self.delimiter) == 1 and self.delimiter not in '"\r\n'),
        }
        for rule, holds in rules.items():
            if not holds:
                raise BulkError(f"The {rule}.")
