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
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

sys.path.append(str(Path(__file__).parents[2]))


def load():
    models = {"transformers": transformers, "own": own, "smollm": smollm, "encode": Encode}
    model = models[SETTINGS["model"]]()
    print("model loaded", file=sys.stderr, flush=True)
    return model


def import_libraries():
    for name in ("auto.modeling_auto", "auto.tokenization_auto", "distilbert.modeling_distilbert"):
        importlib.import_module(f"transformers.models.{name}")


def precision():
    """That of our engine's matrix products here."""
    from tritonup.backends.served.engine.hardware import Hardware

    return Hardware(DEVICE, "auto").product_type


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
    """Our engine, which leaves only the servers to differ."""
    import torch

    from tritonup.backends.served.engine import checkpoint, download, pipeline, settings, text

    chosen = settings.Settings("text-classification", DISTILBERT)
    folder = download.download(DISTILBERT, None)
    task = text.TextClassification(checkpoint.Checkpoint(folder, chosen, DEVICE))
    runner = pipeline.Pipeline(task, 1, lambda: None)

    @torch.inference_mode()
    def classify(requests):
        rows = [pipeline.Row((request["text"].encode(),), {}) for request in requests]
        return [{"probs": row.tolist()} for row in runner.run(rows)]

    return classify


class Encode:
    """sentence-transformers, as its own examples use it."""

    batch = 32

    def __init__(self):
        from sentence_transformers import SentenceTransformer

        self.model = SentenceTransformer(MINILM, device=DEVICE, model_kwargs={"dtype": precision()})

    def __call__(self, requests):
        return self.model.encode([request["text"] for request in requests], batch_size=self.batch)


def smollm():
    """A batch runs until its longest answer is whole, and each is cut to its own length."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM, padding_side="left")
    dtype = precision()
    dtype = torch.bfloat16 if DEVICE == "cuda" else dtype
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
