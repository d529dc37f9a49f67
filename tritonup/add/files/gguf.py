"""A language model in one GGUF file, or split among several."""

from pathlib import Path

from tritonup.add.config import write_config
from tritonup.add.draft import AddError, Draft, json_file, lines_file
from tritonup.add.files.options import Options
from tritonup.backends.served.vllm import gguf_files
from tritonup.backends.served.vllm.gguf_header import BadFile, Header, read_file, why_not_portable
from tritonup.check.formats import PLACEHOLDERS, sniff
from tritonup.check.gguf_kind import other_kind, why_no_model
from tritonup.repository.config import CONFIG
from tritonup.repository.sample import SAMPLE
from tritonup.sizing.record import size_gguf_files

_MERGE = "`llama-gguf-split --merge`"
_ORIGINAL = "Add the model that it was made from, by its Hugging Face id."


def draft_gguf(path: Path, name: str, options: Options) -> Draft:
    options.refuse_tensors("A language model takes and gives text.")
    if options.max_batch_size is not None:
        raise AddError("A language model makes its own batches. Leave out `--max-batch-size`.")
    parts = [path.with_name(part) for part in gguf_files.parts(path.name)]
    headers = [_read(part) for part in parts]
    require_generator(path, headers)
    if not headers[0].tokens:
        cause = f"has no vocabulary; its architecture is `{headers[0].architecture[:40]}`"
        raise AddError(f"{path} {cause}. {_ORIGINAL}")
    # Under plain names, since a file's own may lack the suffix or look like `FOLDER:QUANTIZATION`.
    split = len(parts) > 1
    names = gguf_files.parts(f"model-00001-of-{len(parts):05}.gguf" if split else "model.gguf")
    sized = size_gguf_files(names[0], headers)
    files: dict[str, bytes | Path] = {
        CONFIG: write_config(
            "vllm",
            comment="The backend adds the tensors. The engine's settings are in 1/model.json.",
            more=["instance_group [ { count: 1, kind: KIND_MODEL } ]"],
        ),
        "1/model.json": json_file({"model": names[0], **sized.keys}),
        SAMPLE: json_file({"inputs": {"text_input": "The capital of France is"}}),
        **sized.files,
        **{f"1/{file}": part for file, part in zip(names, parts, strict=True)},
    }
    if options.requirements:
        files["requirements.txt"] = lines_file(options.requirements)
    notes = []
    if reason := why_not_portable(headers):
        notes.append(f"{reason} So it may run on a GPU with NVIDIA's vLLM, and not on `local`.")
    if split:
        notes.append(
            f"The vLLM in NVIDIA's default image cannot read a split model. For a GPU, join the "
            f"parts with {_MERGE}, and add the result."
        )
    kind = "chat" if headers[0].text("tokenizer.chat_template") else "completion"
    return Draft(name, f"a {kind} model in GGUF", files, tuple(notes))


def _read(part: Path) -> Header:
    if not part.is_file():
        raise AddError(f"The model is split, and {part} is missing. Put every part in that folder.")
    if (found := sniff(part)) in PLACEHOLDERS:
        raise AddError(f"{part} is {found.value[0]}. {found.value[1]}")
    try:
        return read_file(part)
    except BadFile as fault:
        raise AddError(f"{part} cannot be served. {fault}") from None


def require_generator(label: object, headers: list[Header]) -> None:
    """`headers` are those of the model's parts."""
    if fault := why_no_model(headers):
        raise AddError(f"{label} {fault[0]}. {fault[1]}")
    if kind := other_kind(headers[0]):
        raise AddError(
            f"{label} is {kind}, and GGUF is served only to continue a text. {_ORIGINAL}"
        )
