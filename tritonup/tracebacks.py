"""Find the exceptions in a log's Python tracebacks."""

from collections.abc import Iterable, Sequence

START = "Traceback (most recent call last):"
LINKS = (
    "The above exception was the direct cause of the following exception:",
    "During handling of the above exception, another exception occurred:",
)
_MOST_MESSAGE_LINES = 6


def exceptions(lines: Iterable[str]) -> list[str]:
    """The type and the message that end each traceback, in order."""
    found: list[list[str]] = []
    in_stack = in_message = False
    for line in filter(str.strip, lines):
        if line.strip() in (START, *LINKS):
            in_stack, in_message = line.strip() == START, False
        elif in_stack and not line[0].isspace():
            in_stack, in_message = False, True
            found.append([line.rstrip()])
        elif in_message:
            found[-1].append(line.rstrip())
    return ["\n".join(message[:_MOST_MESSAGE_LINES]) for message in found]


def end_with_causes(lines: Sequence[str], most: int) -> list[str]:
    """The last lines, after the causes of their exception that would else be cut off.

    Python prints the first cause first, and each traceback can fill a screen.
    """
    cut, kept = max(0, len(lines) - most), set[int]()
    starts = [number for number, line in enumerate(lines) if line == START]
    while starts and (link := _link_before(lines, starts.pop())) is not None:
        start = starts[-1] if starts else max(0, link - 2)
        frames = [n for n in range(start, link) if lines[n].startswith('  File "')]
        # The innermost frame, its source, and the start of the message.
        first = frames[-1] if frames else start
        kept |= {*range(first, min(link, first + 3 + _MOST_MESSAGE_LINES)), link}
    earlier = [lines[number] for number in sorted(kept) if number < cut]
    return [*earlier, "  [...]", *lines[cut:]] if cut else list(lines)


def _link_before(lines: Sequence[str], start: int) -> int | None:
    return next((n for n in (start - 1, start - 2) if n >= 0 and lines[n] in LINKS), None)
