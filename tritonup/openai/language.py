"""What a language model's files say: its chat template, its tokenizer and its context."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritonup.backends.served.vllm import gguf_tokenizer
from tritonup.backends.served.vllm.gguf_files import split_quantization
from tritonup.backends.served.vllm.gguf_header import Header
from tritonup.client.chat import ChatTemplate
from tritonup.client.chat_files import finder, read_json, read_text
from tritonup.client.chat_gguf import find_header
from tritonup.openai.counting import Counter
from tritonup.openai.prompter import Prompter

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_USUAL_SEQUENCES = 256


class Language:
    """Making one may download a few small files. It never fetches weights."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._engine = engine = read_json(folder / "model.json")
        name, revision = self._place("model"), engine.get("revision")
        header = find_header(name, revision, None)
        self.context = _stated(engine.get("max_model_len")) or self._trained(header)
        """The most tokens of a prompt and its answer together, if that is known."""
        self.sequences = _stated(engine.get("max_num_seqs")) or _USUAL_SEQUENCES
        self.spelling = "structured_outputs"
        """The name for structured output that last worked."""

        if engine.get("tokenizer") not in (None, "", engine.get("model")):
            name, revision = self._place("tokenizer"), engine.get("tokenizer_revision")
            header = find_header(name, revision, None)
        if header:
            template, self.counter = ChatTemplate.of_gguf(header), _gguf_counter(header)
        else:
            find = finder(name, engine.get("tokenizer_revision") or revision, None)
            template = ChatTemplate.of_files(find)
            self.counter = Counter.of_file(find("tokenizer.json"))
        if (own := folder / "chat_template.jinja").is_file():
            template = replace(template, source=read_text(own), tool_source="")
        self.template = template if template.source else None
        self.prompter = Prompter(template)

    def _place(self, key: str) -> str:
        """A path if the version's folder has one of that name, as in the backend."""
        name = self._engine.get(key)
        if not isinstance(name, str) or not name:
            raise ValueError(f"Its model.json has no `{key}`.")
        here = (self._folder / split_quantization(name)[0]).exists()
        return str(self._folder / name) if here else name

    def _trained(self, header: Header | None) -> int | None:
        if self._engine.get("hf_config_path"):
            find = finder(self._place("hf_config_path"), None, None)
        elif header:
            return header.count("{}.context_length") or None
        else:
            find = finder(self._place("model"), self._engine.get("revision"), None)
        config = read_json(find("config.json"))
        config = config.get("text_config") or config
        trained = next(filter(None, (_stated(config.get(key)) for key in _CONTEXT_KEYS)), None)
        # vLLM stretches it so. Too large a guess is harmless, since the backend refuses too.
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        if trained and rope.get("rope_type", rope.get("type")) in ("linear", "dynamic", "yarn"):
            original = rope.get("original_max_position_embeddings") or trained
            return max(trained, int(original * (rope.get("factor") or 1)))
        return trained


def _stated(value: Any) -> int | None:
    """vLLM also takes "8k" for 8000 and "8K" for 8192."""
    if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([kKmM]?)", str(value)):
        unit = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}[match[2]]
        return int(float(match[1]) * unit) or None
    return None


def _gguf_counter(header: Header) -> Counter | None:
    with suppress(Exception):  # The library raises nothing narrower.
        if gguf_tokenizer.knows(header):
            return Counter(gguf_tokenizer.build(header))
    return None
