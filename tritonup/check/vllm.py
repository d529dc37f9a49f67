"""A vLLM model: its `model.json` and what the backend demands of its config."""

import difflib
import json
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tritonup.check.report import Report, type_number
from tritonup.check.signature import Signature, Tensor
from tritonup.repository.findings import Severity
from tritonup.repository.text import line_of_key, read_json, read_text

KEYS = frozenset(Path(__file__).with_name("vllm_keys.txt").read_text(encoding="ascii").split())
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(:\w+)?")
_DTYPES = ("auto", "half", "float16", "bfloat16", "float", "float32")
_NEVER_NULL = ("dtype", "gpu_memory_utilization", "tensor_parallel_size", "pipeline_parallel_size")
_Rule = tuple[Callable[[Any], bool], str]
_COUNT: _Rule = (lambda v: type(v) is int and v > 0, "a whole number above 0, without quotes")
_FLAG: _Rule = (lambda v: isinstance(v, bool), "true or false, without quotes")
_TEXT: _Rule = (lambda v: isinstance(v, str), "a string")
_RULES: dict[str, _Rule] = {
    "dtype": (lambda v: v in _DTYPES, f"one of {', '.join(_DTYPES)}"),
    "gpu_memory_utilization": (
        lambda v: type(v) in (int, float) and 0 < v <= 1,
        "a share above 0 and at most 1, without quotes",
    ),
    "max_model_len": (lambda v: v in (-1, "auto") or _COUNT[0](v), _COUNT[1]),
    **dict.fromkeys(("tensor_parallel_size", "pipeline_parallel_size"), _COUNT),
    **dict.fromkeys(("max_num_seqs", "max_num_batched_tokens", "kv_cache_memory_bytes"), _COUNT),
    **dict.fromkeys(("tokenizer", "revision", "tokenizer_revision", "download_dir"), _TEXT),
    **dict.fromkeys(("quantization", "kv_cache_dtype"), _TEXT),
    "trust_remote_code": _FLAG,
}


@dataclass(frozen=True)
class Engine:
    """One version's `model.json`, without the values that are wrong."""

    report: Report
    path: str
    text: str
    values: dict[str, Any]
    typos: dict[str, str]
    """Keys that are all but certainly misspelt, with the right spelling."""

    @property
    def model(self) -> str:
        return str(self.values["model"])

    @property
    def folder(self) -> str | None:
        """The weights' place below the model's folder, if they travel with it."""
        path = posixpath.normpath(posixpath.join(posixpath.dirname(self.path), self.model))
        listing = self.report.source.listing
        return path if path in listing.folders or path in listing.files else None

    @property
    def gpus(self) -> int:
        keys = ("tensor_parallel_size", "pipeline_parallel_size")
        return int(self.values.get(keys[0], 1) * self.values.get(keys[1], 1))

    def add(self, severity: Severity, key: str, cause: str, fix: str) -> None:
        self.report.in_file(severity, self.path, cause, fix, line_of_key(self.text, key))

    def report_typos(self, *, fatal: bool) -> None:
        """vLLM refuses a key that it lacks, and the portable backend ignores it."""
        for key, meant in self.typos.items():
            cause = f"vLLM has no argument `{key[:80]}`."
            self.add("error" if fatal else "warning", key, cause, f"Did you mean `{meant}`?")


def check_vllm_config(report: Report, declared: Signature) -> Signature:
    """Returns the signature with the tensors that the backend always adds."""
    config = report.config
    if config.max_batch_size > 0:
        cause = "The vLLM backend batches by itself, and refuses a `max_batch_size`."
        report.error(("max_batch_size",), cause, "Remove it; `max_num_seqs` is the engine's limit.")
    policy = "model_transaction_policy"
    if config.HasField(policy) and not config.model_transaction_policy.decoupled:
        report.error((policy,), "The vLLM backend is always decoupled.", f"Remove `{policy}`.")
    string = type_number("TYPE_STRING")
    return replace(
        declared,
        inputs={"text_input": Tensor(string, (1,)), **declared.inputs},
        outputs={"text_output": Tensor(string, (-1,)), **declared.outputs},
        max_batch_size=0,
        decoupled=True,
    )


def check_engine(report: Report, path: str) -> Engine | None:
    given = read_json(report.path(path))
    if not isinstance(given, dict):
        fix = 'Write `{"model": "OWNER/NAME"}`.'
        report.in_file("error", path, "It must hold the engine's arguments by name.", fix, 1)
        return None
    engine = Engine(report, path, read_text(report.path(path)), {}, {})
    for key, value in list(given.items())[:500]:
        valid, wanted = _RULES.get(key, (None, ""))
        if key not in KEYS:
            _check_unknown_key(engine, key)
        elif isinstance(value, str) and (template := re.search(r"\$\{[^}]{0,200}\}", value)):
            cause = f"The template `{template[0]}` was never filled in."
            engine.add("error", key, cause, "Replace it with its value.")
        elif value is not None and valid and not valid(value):
            engine.add("error", key, f"`{key}` is {json.dumps(value)[:60]}.", f"Make it {wanted}.")
        elif value is not None:
            engine.values[key] = value
        elif key in _NEVER_NULL:
            engine.add("warning", key, f"vLLM may refuse null for `{key}`.", "Remove the key.")
    if not (isinstance(given.get("model"), str) and given["model"]):
        engine.add("error", "model", "It names no model.", 'Add `"model": "OWNER/NAME"`.')
        return None
    if "model" not in engine.values:
        return None
    _check_model(engine)
    if isinstance(given.get("hf_token"), str):
        cause = "It holds a token, and the release would carry it to the server."
        fix = "Remove it, and run `pulumi config set --secret --path env.HF_TOKEN`."
        engine.add("warning", "hf_token", cause, fix)
    return engine


def _check_unknown_key(engine: Engine, key: str) -> None:
    """Each vLLM release has its own arguments, so only the target can make this an error."""
    plain = key[:80].strip("- ").replace("-", "_").lower()
    nearest = difflib.get_close_matches(plain, KEYS, n=1, cutoff=0.7)
    if nearest and difflib.SequenceMatcher(None, plain, nearest[0]).ratio() >= 0.89:
        engine.typos[key] = nearest[0]
    else:
        fix = f"Did you mean `{nearest[0]}`?" if nearest else "vLLM refuses one that it lacks."
        engine.add("warning", key, f"`{key[:80]}` is no engine argument that is known here.", fix)


def _check_model(engine: Engine) -> None:
    model, folder = engine.model, engine.folder
    if folder:
        listing = engine.report.source.listing
        if folder in listing.folders and not {"config.json", "params.json"} & set(
            listing.names_in(folder)
        ):
            cause = f"The folder `{model}` has no config.json."
            engine.add("error", "model", cause, "Put the whole Hugging Face model in it.")
    elif re.match(r"https?://|hf\.co/|huggingface\.co/", model):
        engine.add("error", "model", "`model` is a web address.", "Write only `OWNER/NAME`.")
    elif model.startswith("/") or "://" in model:
        cause = f"`{model}` does not travel with the model, so the server must have it already."
        engine.add("warning", "model", cause, "Put the weights in the version folder.")
    elif not _HUB_NAME.fullmatch(model):
        cause = f"`{model}` is neither a name on Hugging Face nor in the version folder."
        engine.add("error", "model", cause, "Write `OWNER/NAME`, or put the weights there.")
