"""The models that the peers serve: functions from a batch of requests to their answers."""

import importlib
import json
import os
import sys
from pathlib import Path

SETTINGS = json.loads(os.environ["PEER"])
DEVICE = SETTINGS["device"]
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

sys.path.append(str(Path(__file__).parents[2] / "model_repository/sentiment_classifier/1"))


def load():
    model = {"transformers": transformers, "own": own, "smollm": smollm}[SETTINGS["model"]]()
    print("model loaded", file=sys.stderr, flush=True)
    return model


def import_libraries():
    importlib.import_module("distilbert")
    if SETTINGS["model"] == "transformers":
        for name in (
            "auto.modeling_auto",
            "auto.tokenization_auto",
            "distilbert.modeling_distilbert",
        ):
            importlib.import_module(f"transformers.models.{name}")


def precision():
    """The classifier's: bfloat16 on a CPU that has it, and float32 elsewhere."""
    from distilbert import product_type

    return product_type("auto", DEVICE)


def transformers():
    """DistilBERT as the peers' own examples serve it."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(DISTILBERT)
    model = AutoModelForSequenceClassification.from_pretrained(DISTILBERT, dtype=precision())
    model.to(DEVICE)

    @torch.inference_mode()
    def classify(requests):
        texts = [request["text"] for request in requests]
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(DEVICE)
        logits = model(batch.input_ids, batch.attention_mask).logits
        return [{"probs": row} for row in logits.float().softmax(-1).tolist()]

    return classify


def own():
    """The code of our example, which leaves only the servers to differ."""
    from distilbert import Classifier
    from huggingface_hub import hf_hub_download
    from tokenizers import BertWordPieceTokenizer

    tokenizer = BertWordPieceTokenizer(hf_hub_download(DISTILBERT, "vocab.txt"), lowercase=True)
    tokenizer.enable_truncation(512)
    classifier = Classifier(DISTILBERT, 0 if DEVICE == "cuda" else None)

    def classify(requests):
        ids = [tokenizer.encode(request["text"]).ids for request in requests]
        return [{"probs": row} for row in classifier(ids).tolist()]

    return classify


def smollm():
    """A batch runs until its longest answer is whole, and each is cut to its own length."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM, padding_side="left")
    dtype = torch.bfloat16 if DEVICE == "cuda" else precision()
    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=dtype).to(DEVICE)
    model.generation_config.eos_token_id = None

    @torch.inference_mode()
    def generate(requests):
        batch = tokenizer([r["prompt"] for r in requests], padding=True, return_tensors="pt")
        longest = max(request["max_tokens"] for request in requests)
        made = model.generate(**batch.to(DEVICE), max_new_tokens=longest, do_sample=False)
        rows = made[:, batch.input_ids.shape[1] :].tolist()
        cut = [row[: request["max_tokens"]] for row, request in zip(rows, requests, strict=True)]
        return [
            {
                "text_output": tokenizer.decode(row, skip_special_tokens=True),
                "num_output_tokens": len(row),
            }
            for row in cut
        ]

    return generate
