"""A vLLM model: its `model.json` and what the backend demands of its config."""

import difflib
import json
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tritonup.backends.served.vllm import gguf_files
from tritonup.backends.served.vllm.gguf_header import Header
from tritonup.check.report import ModelFindings, type_number
from tritonup.check.signature import FileSignature, Tensor
from tritonup.errors import suggest
from tritonup.repository.findings import FaultyFile, Severity
from tritonup.repository.pbtxt.syntax import TEMPLATE, unfilled
from tritonup.repository.text import line_of_key, read_json, read_text
from tritonup.sizing.record import RECORD, read_record

KEYS = frozenset(Path(__file__).with_name("vllm_keys.txt").read_text(encoding="ascii").split())
HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_HUB_FILE = re.compile(r"\.co/([^/]+/[^/]+)/(?:resolve|blob)/[^/]+(/[^?]+\.gguf)")
_DTYPES = ("auto", "half", "float16", "bfloat16", "float", "float32")
_NEVER_NULL = ("dtype", "gpu_memory_utilization", "tensor_parallel_size", "pipeline_parallel_size")
# Each with the values at which it does nothing.
_SAVINGS: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("tensor_parallel_size", "pipeline_parallel_size"), (1,)),
    "quantization": ("gguf", ""),
    "cpu_offload_gb": (0,),
    "kv_cache_dtype": ("auto",),
}
_Rule = tuple[Callable[[Any], bool], str]
_COUNT: _Rule = (lambda v: type(v) is int and v > 0, "a whole number above 0, without quotes")
_FLAG: _Rule = (lambda v: isinstance(v, bool), "true or false, without quotes")
_TEXT: _Rule = (lambda v: isinstance(v, str), "a string")
_MOST_KEYS = 500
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
    **dict.fromkeys(("quantization", "kv_cache_dtype", "hf_config_path"), _TEXT),
    **dict.fromkeys(("trust_remote_code", "enable_prefix_caching"), _FLAG),
}


@dataclass(frozen=True)
class Engine:
    """One version's `model.json`, without the values that are wrong."""

    report: ModelFindings
    path: str
    text: str
    values: dict[str, Any]
    typos: dict[str, str]
    """Keys that are all but certainly misspelt, with the right spelling."""
    headers: list[Header] = field(default_factory=list)
    """Those of its GGUF files, if they are at hand and sound."""

    @property
    def model(self) -> str:
        return str(self.values["model"])

    @cached_property
    def folder(self) -> str | None:
        """The weights' place below the model's folder, if they travel with it."""
        return self.carried(self.model)

    @property
    def is_gguf(self) -> bool:
        quantization = gguf_files.split_quantization(self.model)[1]
        if self.folder in self.report.source.listing.folders:
            return bool(quantization)
        return bool(self.folder or quantization or self.model.endswith(".gguf"))

    @property
    def on_hub(self) -> gguf_files.OnHub | None:
        """Its GGUF file on Hugging Face."""
        return None if self.folder else gguf_files.on_hub(self.model)

    def carried(self, name: str) -> str | None:
        """The place below the model's folder that a name in `model.json` means."""
        name = gguf_files.split_quantization(name)[0]
        path = posixpath.normpath(posixpath.join(posixpath.dirname(self.path), name))
        listing = self.report.source.listing
        return path if path in listing.folders or path in listing.files else None

    @property
    def gpus(self) -> int:
        keys = ("tensor_parallel_size", "pipeline_parallel_size")
        return int(self.values.get(keys[0], 1) * self.values.get(keys[1], 1))

    @property
    def savings(self) -> list[str]:
        """The keys that make it take less of a GPU, in vLLM alone."""
        return [key for key, idle in _SAVINGS.items() if self.values.get(key, idle[0]) not in idle]

    def add(self, severity: Severity, key: str, cause: str, fix: str) -> None:
        self.report.in_file(severity, self.path, cause, fix, line_of_key(self.text, key))

    def report_typos(self, *, fatal: bool) -> None:
        """vLLM refuses a key that it lacks, and the portable backend ignores it."""
        for key, meant in self.typos.items():
            cause = f"vLLM has no argument `{key[:80]}`."
            self.add("error" if fatal else "warning", key, cause, f"Did you mean `{meant}`?")


def check_vllm_config(report: ModelFindings, declared: FileSignature) -> FileSignature:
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


def check_engine(report: ModelFindings, path: str) -> Engine | None:
    given = read_json(report.path(path))
    if not isinstance(given, dict):
        fix = 'Write `{"model": "OWNER/NAME"}`.'
        report.in_file("error", path, "It must be a JSON object of vLLM's arguments.", fix, 1)
        return None
    engine = Engine(report, path, read_text(report.path(path)), {}, {})
    if len(given) > _MOST_KEYS:
        cause = f"It has {len(given):,} keys, and only the first {_MOST_KEYS} were checked."
        report.in_file("error", path, cause, "Keep only vLLM's arguments in it.", 1)
    for key, value in list(given.items())[:_MOST_KEYS]:
        valid, wanted = _RULES.get(key, (None, ""))
        if key not in KEYS:
            _check_unknown_key(engine, key)
        elif isinstance(value, str) and (template := TEMPLATE.search(value)):
            engine.add("error", key, *unfilled(template[0]))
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
    for key in ("tokenizer", "hf_config_path"):
        _check_companion(engine, key)
    if isinstance(given.get("hf_token"), str):
        cause = "It holds a token, and it would be copied to the server."
        fix = "Remove it, and run `pulumi config set --secret --path env.HF_TOKEN`."
        engine.add("warning", "hf_token", cause, fix)
    return engine


def check_record(engine: Engine) -> None:
    """The figures that `tritonup add` put beside `model.json`, which only sizing reads."""
    report, path = engine.report, posixpath.join(posixpath.dirname(engine.path), RECORD)
    try:
        if path in report.source.listing.files:
            read_record(report.path(path), engine.model)
    except FaultyFile as fault:
        found = fault.finding
        report.in_file("warning", path, f"{found.cause} It is ignored.", found.fix, found.line)


def _check_unknown_key(engine: Engine, key: str) -> None:
    """Each vLLM release has its own arguments, so only the target can make this an error."""
    plain = key[:80].strip("- ").replace("-", "_").lower()
    nearest = difflib.get_close_matches(plain, KEYS, n=1, cutoff=0.7)
    if nearest and difflib.SequenceMatcher(None, plain, nearest[0]).ratio() >= 0.89:
        engine.typos[key] = nearest[0]
    else:
        fix = f"Did you mean `{nearest[0]}`?" if nearest else "Remove it, unless your vLLM has it."
        engine.add("warning", key, f"tritonup knows no vLLM argument called `{key[:80]}`.", fix)


def _check_model(engine: Engine) -> None:
    model, folder = engine.model, engine.folder
    if folder:
        listing = engine.report.source.listing
        held = listing.names_in(folder)
        if not engine.is_gguf and not {"config.json", "params.json"} & set(held):
            files = [posixpath.join(model, name) for name in held if name.endswith(".gguf")]
            fix = f"Write `{files[0]}`." if files else "Put the whole Hugging Face model in it."
            engine.add("error", "model", f"The folder `{model}` has no config.json.", fix)
    elif re.match(r"https?://|hf\.co/|huggingface\.co/", model):
        file = _HUB_FILE.search(model)
        name = "".join(file.groups()) if file else "OWNER/NAME" + ":Q4_K_M" * engine.is_gguf
        engine.add("error", "model", "`model` is a web address.", f"Write only `{name}`.")
    elif model.startswith("/") or "://" in model:
        cause = f"`{model}` is not deployed with the model, so the server must have it already."
        engine.add("warning", "model", cause, "Put the weights in the version folder.")
    elif engine.is_gguf:
        if not engine.on_hub:
            _refuse_gguf_name(engine)
    elif not HUB_NAME.fullmatch(model):
        cause = f"`{model}` is neither a name on Hugging Face nor in the version folder."
        engine.add("error", "model", cause, "Write `OWNER/NAME`, or put the weights there.")
    elif "/" not in model and (near := suggest(model, _folders_beside(engine))):
        cause = f"There is no folder `{model}`, so it is taken for a name on Hugging Face."
        engine.add("warning", "model", cause, near.strip())
    elif model.lower().endswith("-gguf"):
        cause = f"`{model}` seems to hold GGUF files, and `model` does not choose one."
        engine.add("warning", "model", cause, f"Add the quantization, as in `{model}:Q4_K_M`.")


def _check_companion(engine: Engine, key: str) -> None:
    name = engine.values.get(key)
    if not name or name == engine.model or name.startswith("/") or engine.carried(name):
        return
    if not HUB_NAME.fullmatch(name) and not gguf_files.on_hub(name):
        cause = f"`{name}` is neither a name on Hugging Face nor in the version folder."
        fix = suggest(name, _folders_beside(engine)).strip()
        engine.add("error", key, cause, fix or "Write `OWNER/NAME`, or put the folder there.")


def _folders_beside(engine: Engine) -> list[str]:
    version, listing = posixpath.dirname(engine.path), engine.report.source.listing
    return [name for name in listing.names_in(version) if f"{version}/{name}" in listing.folders]


def _refuse_gguf_name(engine: Engine) -> None:
    model, listing = engine.model, engine.report.source.listing
    version = posixpath.dirname(engine.path)
    if posixpath.normpath(f"{version}/{model}") in listing.broken:
        return  # That has its own error.
    here = [posixpath.relpath(path, version) for path in listing.files if path.endswith(".gguf")]
    fix = suggest(model, here[:1000]).strip() or (
        "Put the file there, or write `OWNER/NAME/FILE.gguf` or `OWNER/NAME:Q4_K_M`."
    )
    cause = f"`{model}` is neither in the version folder nor a GGUF model on Hugging Face."
    engine.add("error", "model", cause, fix)
