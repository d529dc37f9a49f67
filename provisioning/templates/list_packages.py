"""Runs in an image: prints the version of each package that Python finds, and where it is from."""

import json
import re
import sys
from importlib import metadata

found: "dict[str, list[str]]" = {}
for package in metadata.distributions(path=sys.argv[1:] or sys.path):
    direct = json.loads(package.read_text("direct_url.json") or "{}")
    # Not the URL, which may hold a token.
    origin = direct.get("vcs_info", {}).get("commit_id") or direct.get("archive_info", {}).get(
        "hash"
    )
    name = re.sub(r"[-_.]+", "-", package.metadata["Name"] or "").lower()
    found.setdefault(name, [package.version, origin or ""])
print(f"packages={json.dumps(found)}")
