"""A transformers model and tokenizer from GGUF files. The weights are unpacked as they load.

transformers' own GGUF loader reads no split file, drops Llama 3's and Gemma 3's RoPE scaling, and
leaves a weight that the file lacks at random.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from . import gguf_tokenizer
from .gguf_header import BadFile, Header, Tensor, read_file, why_not_portable

_EMBEDDING, _OUTPUT, _ROPE_FACTORS = "token_embd.weight", "output.weight", "rope_freqs.weight"
_SIZES = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "max_position_embeddings": "context_length",
}
_EPSILON = "attention.layer_norm_rms_epsilon"
# A file names one end token. llama.cpp knows the others by their text, so files rely on that.
_ENDS = {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>"}
_ENDS |= {"<end_of_turn>", "<eos>"}
_FLOATS_AT_ONCE = 2**24


class GgufModel:
    def __init__(self, paths: Sequence[Path]) -> None:
        headers = [_header(path) for path in paths]
        self._path, self._header = paths[0], headers[0]
        if self._header.parts != len(paths):
            raise ValueError(
                f"{self._path.name} is one of {self._header.parts} parts. Keep their names, which "
                "end as `-00001-of-00002.gguf` does, or join them with `llama-gguf-split --merge`."
            )
        if reason := why_not_portable(headers):
            raise ValueError(f"{self._path.name}: {reason} Serve the original weights.")
        self._tensors = {
            tensor.name: (path, tensor)
            for path, header in zip(paths, headers, strict=True)
            for tensor in header.tensors
        }
        if _EMBEDDING not in self._tensors:
            raise ValueError(f"{self._path.name} lacks {_EMBEDDING}, so it is no whole model.")

    def config(self, given: Any = None) -> Any:
        """From the header, unless `hf_config_path` gave one."""
        config = given.get_text_config() if given else self._own_config()
        config.vocab_size = self._tensors[_EMBEDDING][1].shape[0]
        config.tie_word_embeddings = _OUTPUT not in self._tensors
        config.dtype = config.dtype or torch.bfloat16
        return config

    def tokenizer(self) -> Any:
        header, name, kind = self._header, self._path.name, transformers.PreTrainedTokenizerFast
        advice = "Set `tokenizer` in model.json to the original model."
        if not header.tokens:
            raise ValueError(f"{name} has no vocabulary. {advice}")
        try:
            if gguf_tokenizer.knows(header):
                built = gguf_tokenizer.build(header)
                return kind(tokenizer_object=built, eos_token=header.token("eos"))
            tokenizer = kind.from_pretrained(self._path.parent, gguf_file=name)
            tokenizer.add_bos_token = header.adds_bos
        except Exception as error:  # `tokenizers` raises nothing narrower.
            raise ValueError(f"{name}: Its vocabulary is unusable: {error!r}. {advice}") from None
        return tokenizer

    def load(self, config: Any, dtype: Any) -> Any:
        kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        with torch.device("meta"):
            wanted = {name: tuple(weight.shape) for name, weight in kind(config).named_parameters()}
        weights = {
            name: self._weight(stored, config, dtype) for name, stored in list(self._match(wanted))
        }
        model = kind.from_pretrained(None, config=config, state_dict=weights, dtype=dtype)
        # Llama 3 stretches its context by a factor for each frequency. A config.json has them too.
        if _ROPE_FACTORS in self._tensors and model.model.rotary_emb.rope_type == "default":
            model.model.rotary_emb.inv_freq /= _unpack(*self._tensors[_ROPE_FACTORS], torch.float32)
        model.generation_config.eos_token_id = self._end_tokens(config)
        return model

    def _own_config(self) -> Any:
        header = self._header
        values: dict[str, Any] = {name: header.count(f"{{}}.{key}") for name, key in _SIZES.items()}
        values["rms_norm_eps"] = header.get(f"{{}}.{_EPSILON}")
        if absent := [_SIZES.get(name, _EPSILON) for name, value in values.items() if not value]:
            raise ValueError(
                f"{self._path.name} does not give its {absent[0]}. Set `hf_config_path` in "
                "model.json to the original model."
            )
        if (layers := values["num_hidden_layers"]) > len(self._tensors):  # Each would be built.
            raise ValueError(
                f"{self._path.name} is damaged: its block_count is {layers:,}, and it has "
                f"{len(self._tensors)} tensors. Copy or download it again."
            )
        heads, kind = values["num_attention_heads"], header.architecture
        values["num_key_value_heads"] = header.count("{}.attention.head_count_kv") or heads
        values["head_dim"], values["rope_parameters"] = header.head_size, _rope(header)
        values["attention_bias"] = "blk.0.attn_q.bias" in self._tensors
        if kind == "gemma3":
            kind, local = "gemma3_text", header.get("{}.rope.freq_base_swa", 10000.0)
            values["sliding_window"] = header.count("{}.attention.sliding_window")
            values["rope_parameters"] = {
                "full_attention": values["rope_parameters"],
                "sliding_attention": {"rope_type": "default", "rope_theta": local},
            }
            # No file says so, but the 27B model, of 62 layers, scales its queries differently.
            scalar = values["hidden_size"] // heads if layers == 62 else header.head_size
            values["query_pre_attn_scalar"] = scalar
        unset = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"))
        return transformers.AutoConfig.for_model(kind, **values, **unset)

    def _match(self, wanted: dict[str, tuple[int, ...]]) -> Iterator[tuple[str, str]]:
        """Each parameter's name, and its tensor's. None of either may be left over."""
        import gguf

        architectures = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
        names = gguf.get_tensor_name_map(architectures[self._header.architecture], len(wanted))
        spare = set(self._tensors) - {_ROPE_FACTORS}
        faults = []
        for name, shape in wanted.items():
            stored = names.get_name(name, try_suffixes=(".weight", ".bias"))
            if stored not in spare:
                faults.append(f"it lacks {stored or name}")
            elif (found := self._tensors[stored][1].shape) != shape:
                faults.append(f"{stored} has the shape {list(found)}, not {list(shape)}")
            spare.discard(stored)
            yield name, stored
        faults += [f"{stored} has no use" for stored in sorted(spare)]
        if faults:
            raise ValueError(
                f"{self._path.name} does not suit its config: {faults[0]}. Set `hf_config_path` "
                "in model.json to the model that it was made from, or serve the original weights."
            )

    def _weight(self, stored: str, config: Any, dtype: Any) -> Any:
        """Undoes what llama.cpp's converter does to each architecture."""
        architecture, role = self._header.architecture, stored.split(".")[-2]
        if architecture == "gemma3" and role.endswith("norm"):
            return (_unpack(*self._tensors[stored], torch.float32) - 1).to(dtype)
        weight = _unpack(*self._tensors[stored], dtype)
        if architecture == "llama" and role in ("attn_q", "attn_k"):
            # RoPE turns a head's neighbouring rows there, and its two halves here.
            heads = config.num_attention_heads if role == "attn_q" else config.num_key_value_heads
            return weight.unflatten(0, (heads, -1, 2)).transpose(1, 2).reshape(weight.shape)
        return weight

    def _end_tokens(self, config: Any) -> list[int]:
        header, given = self._header, config.eos_token_id
        ends = [header.get(f"tokenizer.ggml.{role}_token_id") for role in ("eos", "eot", "eom")]
        ends += [number for number, text in enumerate(header.tokens) if text in _ENDS]
        ends += given if isinstance(given, list) else [given]
        return sorted({token for token in ends if token is not None})


def _header(path: Path) -> Header:
    try:
        return read_file(path)
    except FileNotFoundError:
        raise ValueError(f"{path.name} is missing. Put it beside the other parts.") from None
    except BadFile as fault:
        raise ValueError(f"{path.name}: {fault}") from None


def _rope(header: Header) -> dict[str, Any]:
    rope = {"rope_type": "default", "rope_theta": header.get("{}.rope.freq_base", 10000.0)}
    factor = header.get("{}.rope.scaling.factor") or header.get("{}.rope.scale_linear")
    kind = header.text("{}.rope.scaling.type") or "linear"
    if factor and kind != "none":
        rope |= {"rope_type": kind, "factor": factor}
        if trained := header.count("{}.rope.scaling.original_context_length"):
            rope["original_max_position_embeddings"] = trained
    return rope


def _unpack(path: Path, tensor: Tensor, dtype: Any) -> Any:
    """Some rows at a time, since each is unpacked to float32 first."""
    import gguf

    kind = gguf.GGMLQuantizationType(tensor.kind)
    rows = torch.empty(tensor.shape, dtype=dtype).view(-1, tensor.shape[-1])
    with path.open("rb") as stream:
        stream.seek(tensor.start)
        for part in rows.split(max(1, _FLOATS_AT_ONCE // rows.shape[1])):
            packed = np.fromfile(stream, np.uint8, tensor.size // len(rows) * len(part))
            part.copy_(torch.from_numpy(gguf.dequantize(packed.reshape(len(part), -1), kind)))
    return rows.view(tensor.shape)
