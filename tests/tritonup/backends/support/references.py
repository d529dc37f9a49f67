"""What plain transformers answers, one input at a time. It also writes the tiny test models."""

import json
import os
import sys
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import torch
import transformers

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SIZE = {"vocab_size": 49152, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZE |= {"initializer_range": 0.5, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 500.0, "original_max_position_embeddings": 64}
LLAMA_3 |= {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# Random weights in a Llama with all that SmolLM2 lacks, with a sliding window, and with learned
# positions.
TINY = {
    "stretched": transformers.LlamaConfig(
        **SIZE,
        intermediate_size=64,
        num_key_value_heads=2,
        head_dim=16,
        attention_bias=True,
        mlp_bias=True,
        rope_parameters=LLAMA_3,
    ),
    "windowed": transformers.MistralConfig(
        **SIZE, intermediate_size=64, num_key_value_heads=2, sliding_window=20
    ),
    "gpt2": transformers.GPT2Config(**SIZE),
}


def continue_greedily(model, tokenizer, prompt, count):
    tokens = tokenizer.encode(prompt)
    model.generation_config.eos_token_id = None
    made = model.generate(torch.tensor([tokens]), max_new_tokens=count, do_sample=False)
    return {
        "text_output": tokenizer.decode(made[0, len(tokens) :], skip_special_tokens=True),
        "num_input_tokens": len(tokens),
        "num_output_tokens": count,
    }


@torch.inference_mode()
def main(repository, asked):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    causal = transformers.AutoModelForCausalLM
    models = {name: causal.from_config(config).eval() for name, config in TINY.items()}
    for weight in models["stretched"].parameters():
        if weight.ndim == 1:  # Biases start at 0 and norms at 1, where they change nothing.
            weight += torch.randn_like(weight) / 2
    for name, model in models.items():
        model.save_pretrained(repository / name / "1/weights")
    models["exact"] = causal.from_pretrained(SMOLLM, dtype=torch.float32)
    answers = {
        name: [continue_greedily(model, tokenizer, *case) for case in asked[name]]
        for name, model in models.items()
    }
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILBERT)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(DISTILBERT)
    encoded = (tokenizer(t, truncation=True, return_tensors="pt") for t in asked["sentiment"])
    answers["sentiment"] = [model(e.input_ids).logits.softmax(-1)[0].tolist() for e in encoded]
    json.dump(answers, sys.stdout)


main(Path(sys.argv[1]), json.load(sys.stdin))
