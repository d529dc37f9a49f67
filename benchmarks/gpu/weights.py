"""Give models random weights: `weights.py FOLDER small|real [NAME...]`. It needs torch.

FOLDER has their shapes. This prints the number of each model's parameters, as JSON.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

KINDS = {
    "embedding": transformers.AutoModel,
    "embedding-mpnet": transformers.AutoModel,
    "reranking": transformers.AutoModelForSequenceClassification,
    "text-classification": transformers.AutoModelForSequenceClassification,
    "image-classification": transformers.AutoModelForImageClassification,
    "speech-to-text": transformers.AutoModelForSpeechSeq2Seq,
    "vllm": transformers.AutoModelForCausalLM,
}
SMALL = {"num_hidden_layers": 1, "encoder_layers": 1, "decoder_layers": 1, "depths": [1, 1, 1, 1]}
SMALL |= {"n_layers": 1}
LLAMA_3B = {
    "architectures": ["LlamaForCausalLM"],
    "dtype": "bfloat16",
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 128_256,
    "tie_word_embeddings": True,
    "max_position_embeddings": 131_072,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {
        "rope_type": "llama3",
        "rope_theta": 500_000.0,
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
    "pad_token_id": 2,  # The tokenizer's.
}
SMALL_LLAMA = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "head_dim": 16}
SMALL_LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2}


def randomise(folder, kind, small):
    config = transformers.AutoConfig.from_pretrained(folder)
    for key in SMALL.keys() & set(dir(config)) if small else ():
        setattr(config, key, SMALL[key])
    # With the usual 0.02, every input would get nearly the same answer.
    config.initializer_range = config.init_std = 0.05
    model = kind.from_config(config)
    if config.model_type == "resnet":
        for name, norm in model.named_modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = None
                norm.weight *= 0.1 if ".layer.2." in name else 1  # Else rounding would snowball.
        model.train()(torch.randn(4, 3, 7, 7).repeat_interleave(32, 2).repeat_interleave(32, 3))
    if config.model_type == "whisper":
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
        model.generation_config.max_length = 3  # Rounding may choose another at each token.
        for layer in model.model.decoder.layers:
            layer.encoder_attn.q_proj.weight *= 10  # Else the silence after a recording drowns it.
        encoder = model.model.encoder
        encoder.embed_positions.weight.zero_()
        encoder.conv1.weight -= encoder.conv1.weight.mean((1, 2), keepdim=True)  # Deaf to silence.
    model.eval().save_pretrained(folder)
    return model.num_parameters()


def llama(folder, small):
    """Llama 3.2's files are gated, so it gets SmolLM2's tokenizer, filled up with made-up words."""
    config = transformers.LlamaConfig(**LLAMA_3B | (SMALL_LLAMA if small else {}))
    config.save_pretrained(folder)
    lent = folder.with_name("vllm")
    (folder / "tokenizer_config.json").write_bytes((lent / "tokenizer_config.json").read_bytes())
    tokenizer = json.loads((lent / "tokenizer.json").read_bytes())
    words = tokenizer["model"]["vocab"]
    words |= {f"Ġword{number}": number for number in range(len(words), config.vocab_size)}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with torch.device("meta"):
        shapes = {n: p.shape for n, p in transformers.LlamaForCausalLM(config).named_parameters()}

    def draw(seed, shape):
        if len(shape) == 1:
            return torch.ones(shape, dtype=torch.bfloat16)
        drawn = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
        return drawn.mul_(shape[1] ** -0.5).bfloat16()

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # torch draws on one core.
        weights = dict(
            zip(shapes, pool.map(draw, range(len(shapes)), shapes.values()), strict=True)
        )
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return sum(shape.numel() for shape in shapes.values())


@torch.no_grad()
def main(folder, small, names):
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    counts = {
        name: randomise(folder / name, KINDS[name], small)
        if name in KINDS
        else llama(folder / name, small)
        for name in names or KINDS
    }
    json.dump(counts, sys.stdout)


main(Path(sys.argv[1]), sys.argv[2] == "small", sys.argv[3:])
