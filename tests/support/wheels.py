"""Tiny wheels, for tests that run real pip."""

import base64
import hashlib
import zipfile


def write_wheel(folder, name, version="1.0", *, requires=(), files=None, tag="py3-none-any"):
    """It has a module, a command and a data file, all called `name`, and then `files`."""
    info = f"{name}-{version}.dist-info"
    about = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    texts = {
        f"{name}/__init__.py": f"import sys\ndef main(): print({version!r}, sys.prefix)\n",
        f"{name}-{version}.data/data/share/{name}.txt": version,
        f"{info}/METADATA": "\n".join([*about, *(f"Requires-Dist: {r}" for r in requires), ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        **(files or {}),
    }
    rows = [f"{path},sha256={_hash(text)},{len(text)}\n" for path, text in texts.items()]
    texts[f"{info}/RECORD"] = "".join(rows) + f"{info}/RECORD,,\n"
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in texts.items():
            wheel.writestr(zipfile.ZipInfo(member), text)
    return path


def use_only(folder, monkeypatch):
    """Have pip install from `folder` alone, and tritonup keep its cache there."""
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.delenv("PIP_CONSTRAINT", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))


def _hash(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
