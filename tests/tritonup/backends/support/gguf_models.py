"""Writes GGUF models into a folder, and prints what they and their originals answer."""

import json
import sys
from pathlib import Path

import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[4]))
from tests.support import gguf_writer
from tests.tritonup.backends.support.gguf_vocabularies import CASES
from tritonup.backends.served.vllm import loader
from tritonup.backends.served.vllm.gguf_model import GgufModel
from tritonup.backends.served.vllm.guide import Guides
from tritonup.backends.served.vllm.params import Structure
from tritonup.backends.served.vllm.scheduler import Chunk
from tritonup.backends.served.vllm.settings import Settings

SIZE = {"vocab_size": 49152, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
SIZE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
SIZE |= {"max_position_embeddings": 512, "rms_norm_eps": 1e-5, "tie_word_embeddings": False}
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0}
LLAMA_3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "rope_theta": 900.0, "factor": 4.0}
YARN |= {"original_max_position_embeddings": 128}
GEMMA_ROPE = {
    "full_attention": {"rope_type": "linear", "rope_theta": 700.0, "factor": 8.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
}
GEMMA = {"num_hidden_layers": 6, "sliding_window": 8, "query_pre_attn_scalar": 16}
# Random weights in each architecture: its config, and what its header has beyond the sizes.
TINY = {
    "llama": (transformers.LlamaConfig(**SIZE, rope_parameters=LLAMA_3), {"rope.freq_base": 500.0}),
    "qwen2": (transformers.Qwen2Config(**SIZE | {"hidden_size": 64}), {}),
    "qwen3": (
        transformers.Qwen3Config(**SIZE, rope_parameters=YARN),
        {"rope.freq_base": 900.0, "rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
        | {"rope.scaling.original_context_length": 128},
    ),
    "gemma3": (
        transformers.Gemma3TextConfig(**SIZE | GEMMA, rope_parameters=GEMMA_ROPE),
        {"rope.freq_base": 700.0, "rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
        | {"attention.sliding_window": 8},
    ),
}


def prepare(architecture, model, more):
    config = model.config
    more = more | dict.fromkeys(("attention.key_length", "attention.value_length"), config.head_dim)
    values = gguf_writer.sizes(config.to_dict()) | {f"{{}}.{k}": v for k, v in more.items()}
    weights = {name: weight.numpy() for name, weight in model.named_parameters()}
    return values, gguf_writer.convert(architecture, weights, config.head_dim)


def likeliest(tokens, logits):
    """The 20 likeliest next tokens, with their log probabilities."""
    values, indices = torch.as_tensor(logits).log_softmax(-1).topk(20)
    return {"tokens": len(tokens), "top": dict(zip(indices.tolist(), values.tolist(), strict=True))}


def by_transformers(model, tokenizer):
    return [
        likeliest(tokens, model(torch.tensor([tokens]), logits_to_keep=1).logits[0, -1])
        for tokens in map(tokenizer.encode, PROMPTS)
    ]


def by_the_engine(path, **more):
    network, language, _ = loader.load(Settings(str(path), dtype="float32", **more), None)
    return [
        likeliest(tokens, network.forward([Chunk(number, 0, tokens, len(tokens))])[0])
        for number, tokens in enumerate(map(language.encode, PROMPTS))
    ]


def smollm():
    model = transformers.AutoModelForCausalLM.from_pretrained(SNAPSHOT, dtype=torch.float32)
    theta = float(model.config.rope_parameters["rope_theta"])
    values, tensors = prepare("llama", model.requires_grad_(False), {"rope.freq_base": theta})
    values |= gguf_writer.vocabulary(SNAPSHOT)
    packed = gguf_writer.in_four_bits(tensors)
    gguf_writer.write(FOLDER / "smollm-Q4_0.gguf", "llama", values, packed)
    # With the query and key rows in transformers' order, which a loader then spoils.
    for name in (name for name in packed if "attn_q." in name or "attn_k." in name):
        data, kind = packed[name]
        packed[name] = data[gguf_writer.interleaved(len(data), 64).argsort()], kind
    misordered = gguf_writer.write(FOLDER / "misordered.gguf", "llama", values, packed)
    # As it was trained: `AutoTokenizer` drops the rule that sets digits apart.
    exact = transformers.PreTrainedTokenizerFast(tokenizer_file=str(SNAPSHOT / "tokenizer.json"))
    return {"original": by_transformers(model, exact), "misordered": by_the_engine(misordered)}


def tiny(architecture):
    """The model, its header's values and its tensors."""
    config, more = TINY[architecture]
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, weight in model.named_parameters():  # Norms and biases too, which start out even.
        weight.normal_(1 if "norm" in name and architecture != "gemma3" else 0, 0.3)
    values, tensors = prepare(architecture, model, more)
    if architecture == "llama":
        plain = 500.0 ** -(torch.arange(0, 16, 2) / 16)
        tensors["rope_freqs.weight"] = (plain / model.model.rotary_emb.inv_freq).numpy()
    return model, values, tensors


def compare(architecture):
    model, values, tensors = tiny(architecture)
    folder, parts = FOLDER / architecture, 2 if architecture == "gemma3" else 1
    model.config.save_pretrained(folder)
    name = f"{architecture}-{'F32' if parts > 1 else 'whole'}.gguf"
    gguf_writer.write(folder / name, architecture, values, tensors, parts=parts)
    path, tokenizer = min(folder.glob("*.gguf")), str(SNAPSHOT)
    found = {"original": by_transformers(model, TOKENIZER)}
    if architecture != "gemma3":  # That one is loaded in Triton.
        found["header"] = by_the_engine(path, tokenizer=tokenizer)
    if architecture in ("llama", "gemma3"):
        found["config"] = by_the_engine(path, tokenizer=tokenizer, hf_config_path=str(folder))
    return found


def refusals():
    _, values, tensors = tiny("qwen2")
    faults = {
        "lacking": (values, {k: v for k, v in tensors.items() if k != "blk.1.ffn_up.weight"}),
        "spare": (values, tensors | {"blk.0.attn_q_norm.weight": tensors["output_norm.weight"]}),
        "misfit": (values | {"{}.attention.key_length": 8}, tensors),
        "layers": (values | {"{}.block_count": 2**31 - 1}, tensors),
        "heads": (values | {"{}.attention.head_count": [4, 4]}, tensors),
        "vocabulary": (values | {"tokenizer.ggml.tokens": 7}, tensors),
    }
    for name, content in faults.items():
        try:
            path = gguf_writer.write(FOLDER / "faulty.gguf", "qwen2", *content)
            model = GgufModel([path])
            model.tokenizer() if name == "vocabulary" else model.load(model.config(), torch.float32)
        except ValueError as error:
            yield name, str(error)


def tokenized():
    for name, (vocabulary, text, _) in CASES.items():
        values = {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
        tensors = {"token_embd.weight": torch.ones(1, 8).numpy()}
        path = gguf_writer.write(FOLDER / f"{name}.gguf", "llama", values, tensors)
        tokenizer = GgufModel([path]).tokenizer()
        bare = tokenizer.encode(text, add_special_tokens=False)
        found = {"ids": tokenizer.encode(text), "text": tokenizer.decode(bare)}
        yield name, found | {"guided": guided(tokenizer)}


def guided(tokenizer):
    """The texts that random logits lead to, when one of two is asked for."""
    size, ends, texts = len(tokenizer), [tokenizer.eos_token_id], set()
    guides = Guides(tokenizer.backend_tokenizer.to_str, size, ends)
    for guide in guides.start(Structure("choice", json.dumps(["ab c\n", "bc  abc"])), 20):
        tokens = []
        while (
            token := guide.restrict(torch.rand(size).numpy(), may_end=True).argmax()
        ) not in ends:
            guide.accept(token)
            tokens.append(token)
        texts.add(tokenizer.decode(tokens))
    return sorted(texts)


FOLDER, SNAPSHOT, PROMPTS = Path(sys.argv[1]), Path(sys.argv[2]), json.load(sys.stdin)
TOKENIZER = transformers.AutoTokenizer.from_pretrained(SNAPSHOT)
torch.manual_seed(0)
answers = {name: compare(name) for name in TINY}
answers |= {"smollm": smollm(), "refusals": dict(refusals()), "tokenized": dict(tokenized())}
json.dump(answers, sys.stdout)
