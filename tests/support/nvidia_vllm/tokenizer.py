"""A model's files without its weights: a tokenizer with one token for each byte."""

import json

BEGIN, END = "<|begin|>", "<|im_end|>"
CHATML = (
    "{% for message in messages %}"
    "<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_tokenizer(folder, *, template=CHATML, adds_bos=False, special=(), added=()):
    """A byte's id is its value, and `BEGIN` is 256. `adds_bos` puts it first, as Llama 3's does.

    `special` and `added` are more whole tokens. Decoding drops the special ones by default.
    """
    special = [BEGIN, END, "<|im_start|>", *special]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": 256 + index, "content": token, "special": token in special} | flags
            for index, token in enumerate([*special, *added])
        ],
        "pre_tokenizer": as_bytes,
        "post_processor": _beginning() if adds_bos else None,
        "decoder": as_bytes,
        "model": {"type": "BPE", "vocab": _byte_vocabulary(), "merges": []},
    }
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
    config |= {"vocab_size": 256 + len(special) + len(added), "max_position_embeddings": 8192}
    names = {"bos_token": BEGIN, "eos_token": END}
    files = {
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": names | ({"chat_template": template} if template else {}),
        "config.json": config | {"bos_token_id": 256, "eos_token_id": 257},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def _byte_vocabulary():
    """A byte that does not print is written as a letter past Latin-1."""
    hidden = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
    return {chr(256 + hidden.index(b) if b in hidden else b): b for b in range(256)}


def _beginning():
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    begin = {"SpecialToken": {"id": BEGIN, "type_id": 0}}
    return {
        "type": "TemplateProcessing",
        "single": [begin, first],
        "pair": [begin, first, second],
        "special_tokens": {BEGIN: {"id": BEGIN, "ids": [256], "tokens": [BEGIN]}},
    }
