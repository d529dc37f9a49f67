"""What a release would carry by mistake: secrets, and pointers in place of weights."""

import re
from itertools import islice

from tritonup.check.model_files import Contents
from tritonup.check.report import Report
from tritonup.repository.findings import Severity
from tritonup.repository.text import line_at

_SMALL = 32 << 10
_MOST_OPENED = 2000
_SECRET_NAMES = re.compile(
    r"\.env(\.(?!example$|sample$|template$|dist$).*)?|.+\.env|\.envrc|\.netrc|\.pypirc"
    r"|\.git-credentials|credentials|id_(rsa|dsa|ecdsa|ed25519)|.+\.(p12|pfx|ppk)"
)
# With the start of the key itself, since code that only mentions the header is harmless.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY( BLOCK)?-----(\s|\\[nr])*(Proc-Type|[A-Za-z0-9+/]{4})"
)
_POINTER = "version https://git-lfs.github.com/spec/"
_KEEP_OUT = (
    "Move it out of the model's folder, and pass secrets with "
    "`pulumi config set --secret --path env.NAME`."
)


def check_cargo(report: Report, contents: Contents) -> None:
    files = report.source.listing.files
    named = {path for path in files if _SECRET_NAMES.fullmatch(path.rpartition("/")[2])}
    for path in sorted(named):
        cause = "By its name it holds secrets, and the release would carry it to the server."
        report.in_file("warning", path, cause, _KEEP_OUT)
    small = (p for p, status in files.items() if 0 < status.st_size <= _SMALL and p not in named)
    for path in islice(sorted(small, key=lambda path: path.count("/")), _MOST_OPENED):
        try:
            text = report.path(path).read_bytes().decode("latin-1")
        except OSError:
            continue  # It was readable when it was listed; cutting the release will say.
        if key := _PRIVATE_KEY.search(text):
            cause = "It holds a private key, and the release would carry it to the server."
            report.in_file("warning", path, cause, _KEEP_OUT, line_at(text, key.start()))
        elif text.startswith(_POINTER) and path not in contents.files:
            cause = "It is a Git LFS pointer, not the file itself."
            severity: Severity = "error" if path in contents.weights else "warning"
            report.in_file(severity, path, cause, "Fetch the real file with `git lfs pull`.")
