"""The code of one model version or one app: what it imports, opens and calls."""

import ast
import posixpath
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tritonup.code.flow import Flow
from tritonup.code.modules import Modules
from tritonup.code.scopes import Scope, argument, last_name
from tritonup.code.strings import Strings

# Each fails unless its first argument names a file or folder that is there.
_READERS = {
    *("numpy.load", "numpy.loadtxt", "numpy.genfromtxt", "numpy.fromfile", "joblib.load"),
    *("torch.load", "torch.jit.load", "torch.export.load", "onnx.load", "os.listdir"),
    *("pandas.read_csv", "pandas.read_parquet", "pandas.read_pickle", "PIL.Image.open"),
    *("onnxruntime.InferenceSession", "tokenizers.Tokenizer.from_file", "fasttext.load_model"),
    *("safetensors.safe_open", "safetensors.torch.load_file", "safetensors.numpy.load_file"),
    *("keras.models.load_model", "tensorflow.keras.models.load_model", "faiss.read_index"),
    *("tensorflow.saved_model.load", "skops.io.load"),
}
_OPENERS = ("open", "io.open", "codecs.open", "gzip.open", "tarfile.open", "zipfile.ZipFile")
_PATH_METHODS = ("read_text", "read_bytes")
# These also take the name of a model to download, so each has the form that only a path has.
_NAME_OR_PATH = {
    **dict.fromkeys(("from_pretrained", "SentenceTransformer", "CrossEncoder"), r"\.{0,2}/|.*/.*/"),
    "load_model": r"/|.*\.(json|ubj|cbm|bin|h5)$",
    "YOLO": r"/",
}
_LAST_NAMES = {name.rpartition(".")[2] for name in (*_READERS, *_OPENERS)}
_LAST_NAMES |= {*_PATH_METHODS, *_NAME_OR_PATH}
_WRITE_NOTHING = {
    *("Path", "PurePath", "str", "fspath", "join", "joinpath", "dirname", "abspath", "realpath"),
    *("normpath", "resolve", "absolute", "with_name", "as_posix", "exists", "isfile", "is_file"),
    *("print", "info", "debug", "log_info", "append", "insert", "get_input_tensor_by_name"),
}
_FETCHES = re.compile(
    r"(?i:download|retrieve|clone|unpack|(\b|_)fetch|\bextract(all)?$)"
    r"|^(shutil\.|subprocess\.|os\.(system|popen)$)"
)
_PATH_KEYWORDS = ("file", "f", "filename", "path", "pretrained_model_name_or_path")


class Use(NamedTuple):
    """A name or a path, and the line that uses it."""

    value: str
    path: str
    line: int
    sure: bool = True
    """Whether every start or every request gets there."""
    exact: bool = True
    """Whether the line can use no other value."""


class Program:
    """`start` is the path of its first module below `folder`. A model has a `version`."""

    def __init__(self, folder: Path, files: Collection[str], start: str, version: str = "") -> None:
        roots = [posixpath.dirname(start), ""]  # Both are on Python's path, for an app too.
        self.modules, self.start, self.version = Modules(folder, files, roots), start, version
        self.strings = Strings(folder.name, version)

    @cached_property
    def sure(self) -> Flow | None:
        """`None` if its first module cannot be read."""
        return self._flow(every_branch=False)

    @cached_property
    def whole(self) -> Flow | None:
        return self._flow(every_branch=True)

    def _flow(self, *, every_branch: bool) -> Flow | None:
        if not (start := self.modules.load(self.start)):
            return None
        return Flow(self.modules, start, script=not self.version, every_branch=every_branch)

    def mentions(self, pattern: str) -> bool:
        """Whether any module that it may import has this in its code. Comments do not count."""
        reached = self.whole.reached if self.whole else ()
        return any(re.search(pattern, m.text) and re.search(pattern, m.code) for m in reached)

    def opened(self) -> Iterator[Use]:
        """The paths that it surely reads. Those from its own place start with `strings.folder`."""
        for call, scope, _ in self.sure.calls if self.sure else ():
            if path := self._read_by(call, scope):
                yield Use(path, scope.module.path, call.lineno)

    def _read_by(self, call: ast.Call, scope: Scope) -> str:
        if (last := last_name(call.func)) not in _LAST_NAMES:
            return ""
        name, given = scope.full_name(call.func), argument(call, 0, *_PATH_KEYWORDS)
        mode = argument(call, 1, "mode") if name in _OPENERS else None
        if last in (*_PATH_METHODS, "open") and not name:
            given = getattr(call.func, "value", None)
            mode = argument(call, 0, "mode") if last == "open" else None
        elif name not in (*_READERS, *_OPENERS) and last not in _NAME_OR_PATH:
            return ""
        if mode and not (self.strings.exact(mode, scope) or "").startswith("r"):
            return ""
        path = self.strings.exact(given, scope) or ""
        is_path = name in _READERS or re.match(_NAME_OR_PATH.get(last, ""), path)
        return path if is_path and "://" not in path and not path.startswith("~") else ""

    @cached_property
    def handed_on(self) -> set[str]:
        """The texts that it may give to other people's code, which may write a file there."""
        found: set[str | None] = set()
        for call, scope, _ in self.whole.calls if self.whole else ():
            harmless = last_name(call.func) in _WRITE_NOTHING or self._read_by(call, scope)
            if not (harmless or self.modules.definition(call.func, scope)):
                given = [*call.args, *(keyword.value for keyword in call.keywords)]
                given += [call.func.value] if isinstance(call.func, ast.Attribute) else []
                given += [item for each in given for item in getattr(each, "elts", ())]
                found.update(text for each in given for text in self.strings.possible(each, scope))
        return set(filter(None, found))

    @cached_property
    def fetches(self) -> bool:
        """Whether it calls something that may make files which it does not name."""
        calls = self.whole.calls if self.whole else ()
        names = (scope.full_name(call.func) or last_name(call.func) for call, scope, _ in calls)
        return any(map(_FETCHES.search, names))

    @cached_property
    def survives_failed_calls(self) -> bool:
        """Whether it goes on without an error when another model's reply has one."""
        modules = self.whole.reached if self.whole else ()
        nodes = (node for module in modules for node in ast.walk(module.tree))
        return any(
            "has_error" in ast.unparse(node.test)
            and not re.search(r"\braise\b|TritonError|\berror=", ast.unparse(node))
            for node in nodes
            if isinstance(node, ast.If | ast.IfExp)
        )

    def given_to(self, function: str, position: int, keyword: str) -> Iterator[Use]:
        """Each text that it may give as that argument. One that cannot be told is empty."""
        for call, scope, sure in self.whole.calls if self.whole else ():
            if function in (last_name(call.func), scope.full_name(call.func).rpartition(".")[2]):
                values = self.strings.possible(argument(call, position, keyword), scope)
                for value in values:
                    exact = len(values) == 1
                    yield Use(value or "", scope.module.path, call.lineno, sure and exact, exact)
