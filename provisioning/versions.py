"""A version of a service: a folder of files, named for its content."""

import hashlib
from collections.abc import Mapping

Files = Mapping[str, bytes]

_SUMS = "SHA256SUMS"


def sealed(contents: Mapping[str, str | bytes]) -> Files:
    """These files, and a list of their hashes by which the host notices an edit."""
    files = {n: data.encode() if isinstance(data, str) else data for n, data in contents.items()}
    sums = "".join(f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    return files | {_SUMS: sums.encode()}


def version_of(files: Files) -> str:
    """The name for files that are `sealed`."""
    return hashlib.sha256(files[_SUMS]).hexdigest()[:16]
