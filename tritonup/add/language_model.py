"""The folder of a model that generates text, which the `vllm` backend serves."""

from typing import Any

from tritonup.add.config import write_config
from tritonup.add.draft import AddError, Draft, json_file
from tritonup.add.files.gguf import require_generator
from tritonup.add.hub import HubModel
from tritonup.add.hub_name import HubName
from tritonup.add.samples import sample_request
from tritonup.add.task import SUMMARIES, choose, generator
from tritonup.backends.served.vllm import gguf_files
from tritonup.backends.served.vllm.gguf_header import BadFile
from tritonup.repository.config import CONFIG
from tritonup.repository.sample import SAMPLE
from tritonup.sizing.record import Sized, size_gguf_files

_COMMENT = "The backend adds the tensors. The model and vLLM's settings are in 1/model.json."
_ONE_INSTANCE = "instance_group [ { count: 1, kind: KIND_MODEL } ]"


def language_files(settings: dict[str, Any], sized: Sized) -> dict[str, bytes]:
    """`settings` go into model.json. Each target brings the backend's packages itself."""
    return {
        CONFIG: write_config("vllm", comment=_COMMENT, more=[_ONE_INSTANCE]),
        "1/model.json": json_file({**settings, **sized.keys}),
        SAMPLE: sample_request(["text_input"]),
        **sized.files,
    }


def draft_hub_gguf(model: HubModel, wanted: HubName, name: str, asked: str | None) -> Draft:
    try:
        chosen = gguf_files.parts(wanted.file) if wanted.file else None
        files = chosen or gguf_files.choose(model.sizes, wanted.quantization)
        if absent := [file for file in files if file not in model.sizes]:
            there = ", ".join(sorted(file for file in model.sizes if file.endswith(".gguf"))[:30])
            raise gguf_files.NoSuchFile(
                f"It has no {absent[0]}. Its GGUF files are: {there or 'none'}."
            )
        headers = [model.gguf_header(file) for file in files]
    except gguf_files.NoSuchFile as refusal:
        revision = f"To name a branch or a commit, write {model.label}@REVISION."
        raise AddError(f"{model.label}: {refusal} {revision}") from None
    except BadFile as fault:
        raise AddError(f"{model.label}: {fault.cause} Choose another of its files.") from None
    reference = model.label + (f"/{files[0]}" if wanted.file else f":{wanted.quantization}")
    require_generator(reference, headers)
    reading = generator(has_template=bool(headers[0].text("tokenizer.chat_template")))
    task = choose(reference, reading, asked)
    sized = size_gguf_files(reference, headers, weight_bytes=sum(model.sizes[f] for f in files))
    settings = {"model": reference, "revision": model.commit}
    return Draft(name, SUMMARIES[task], language_files(settings, sized), tuple(model.notes()), task)
