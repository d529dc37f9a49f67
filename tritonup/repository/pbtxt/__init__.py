"""Read protobuf's text format into a message, as Triton's C++ parser does.

`google.protobuf.text_format` will not do here: it stops at the first mistake, keeps no line
numbers, and accepts text that Triton refuses, such as `1_000` or a no-break space.
"""

from tritonup.repository.pbtxt.binding import Document, Where, parse

__all__ = ["Document", "Where", "parse"]
