"""Loads the weights and the tokenizer that `model.json` names, in their fastest form here."""

from functools import partial
from typing import Any

import torch
import transformers

from .checkpoint import Checkpoint
from .generation import Language
from .guide import Guides
from .llama import is_of_the_family, is_plain_llama
from .network import PackedNetwork
from .products import can_widen, has_bfloat16
from .scheduler import Limits
from .settings import DTYPES, Settings

_CPU_CACHE_BYTES = 4 * 2**30
_KEPT_SHARE = 1 / 8  # Of the cache, for the prefixes of earlier requests.


def load(settings: Settings, gpu: int | None) -> tuple[PackedNetwork, Language, Limits]:
    """Load onto that GPU if torch can use it, else onto the CPU."""
    transformers.logging.disable_progress_bar()
    # cuDNN's attention plans anew for each shape, and here every step has another.
    torch.backends.cuda.enable_cudnn_sdp(False)
    device = torch.device(f"cuda:{gpu}" if gpu is not None and torch.cuda.is_available() else "cpu")
    checkpoint = Checkpoint(settings)
    config = checkpoint.config()
    max_model_len = _context(settings, config.get_text_config())
    tokenizer = checkpoint.tokenizer()
    model = checkpoint.model(config, _dtype(checkpoint, settings, config, device))
    if device.type == "cpu" and not has_bfloat16() and not is_plain_llama(model):
        model.float()  # Only our own pass can widen its weights.
    model = model.to(device).eval().requires_grad_(False)
    network = PackedNetwork(model)

    ends = model.generation_config.eos_token_id
    ends = [*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id]
    end_tokens = frozenset(token for token in ends if token is not None)
    vocabulary, words = config.get_text_config().vocab_size, tokenizer.get_vocab()
    guides = Guides(
        lambda: tokenizer.backend_tokenizer.to_str(),
        max(vocabulary, max(words.values()) + 1),  # Either may have tokens that the other lacks.
        [token for token in end_tokens if token < vocabulary],
    )
    language = Language(
        encode=partial(tokenizer.encode, verbose=False),
        decode=partial(tokenizer.decode, clean_up_tokenization_spaces=False),
        end_tokens=end_tokens,
        vocabulary=vocabulary,
        longest_token=max(map(len, words)),
        max_model_len=max_model_len,
        guides=guides,
    )
    cached = _cache_bytes(settings, device) // network.layout.bytes_per_token
    reuses = settings.enable_prefix_caching and not _rotation_changes(config, max_model_len)
    kept = int(cached * _KEPT_SHARE) if reuses else 0
    limits = Limits(settings.max_num_seqs, settings.max_num_batched_tokens, cached - kept, kept)
    return network, language, limits


def _context(settings: Settings, config: Any) -> int:
    trained: int | None = getattr(config, "max_position_embeddings", None)
    if trained and settings.max_model_len and settings.max_model_len > trained:
        raise ValueError(
            f"max_model_len is {settings.max_model_len}, but {settings.model} reads at most "
            f"{trained} tokens. Lower it in model.json."
        )
    return settings.max_model_len or trained or 2048


def _rotation_changes(config: Any, max_model_len: int) -> bool:
    """Whether a long sequence has other keys for the same first tokens, as with Phi's LongRoPE."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    short = rope.get("original_max_position_embeddings") or 0
    return rope.get("rope_type") == "longrope" and max_model_len > short


def _dtype(checkpoint: Checkpoint, settings: Settings, config: Any, device: Any) -> Any:
    """What was asked for or saved, unless this processor would only emulate it."""
    name = DTYPES[settings.dtype]
    dtype = (config.dtype or torch.float32) if name == "auto" else getattr(torch, name)
    if device.type == "cuda":
        emulated = dtype == torch.bfloat16 and torch.cuda.get_device_capability(device)[0] < 8
        overflows = config.get_text_config().model_type in ("gemma2", "gemma3_text")
        return (torch.float32 if overflows else torch.float16) if emulated else dtype
    if dtype != torch.float32 and has_bfloat16():
        return torch.bfloat16
    if dtype != torch.float32 and is_of_the_family(config) and can_widen(device):
        # The products hold float16. A detour through bfloat16 would round unpacked weights more.
        return torch.float16 if checkpoint.is_gguf else dtype
    return torch.float32


def _cache_bytes(settings: Settings, device: Any) -> int:
    if settings.kv_cache_memory_bytes:
        return settings.kv_cache_memory_bytes
    if device.type == "cpu":
        return _CPU_CACHE_BYTES
    share = torch.cuda.mem_get_info(device)[1] * settings.gpu_memory_utilization
    # Half, because shelves keep spare rows and a step needs room of its own.
    return max(0, int(share - torch.cuda.memory_allocated(device)) // 2)
