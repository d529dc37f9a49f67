"""Turn bytes into text, as editors and spreadsheets save it, and counts into words."""

import json
import re

STRAY_BYTE = re.compile("[\udc80-\udcff]")
"""What stands in decoded text for a byte that is not UTF-8."""


def marked_encoding(start: bytes) -> str | None:
    """The codec that a byte-order mark names. It drops the mark, and writes it again."""
    encoding = json.detect_encoding(start)
    return encoding if encoding in ("utf-8-sig", "utf-16", "utf-32") else None


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def decode(content: bytes) -> str:
    """As UTF-8, unless a mark says otherwise. Only broken UTF-16 and UTF-32 raise."""
    return content.decode(marked_encoding(content) or "utf-8", "surrogateescape")
