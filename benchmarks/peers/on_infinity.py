"""A Hugging Face model, served by Infinity once for each batch size."""

import json
import os
import shutil
import sys
from pathlib import Path

os.environ["DO_NOT_TRACK"] = "1"

import torch
import transformers
from huggingface_hub import snapshot_download

SETTINGS = json.loads(os.environ["PEER"])


def exported(name):
    """The same weights as ONNX, which Infinity's `optimum` engine needs."""
    folder = shutil.copytree(snapshot_download(name, ignore_patterns=["*.bin", "*/*.*x*"]), "onnx")
    model = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager").eval()
    names = ["input_ids", "attention_mask", "token_type_ids"]
    output = "last_hidden_state"
    axes = {name: {0: "batch", 1: "length"} for name in [*names, output]}
    example = (torch.ones(2, 8, dtype=torch.long),) * 3
    options = {"input_names": names, "output_names": [output], "dynamic_axes": axes}
    torch.onnx.export(model, example, f"{folder}/model.onnx", dynamo=False, **options)
    # It finds the file only in the current folder, and would cache its optimised form by that name.
    os.chdir(folder)
    os.environ["HF_HUB_CACHE"] = os.environ["HUGGINGFACE_HUB_CACHE"] = os.environ["TMPDIR"]
    return "."


engine, model = SETTINGS["engine"], SETTINGS["model"]
model = exported(model) if engine == "optimum" else model
options = ["--host", "127.0.0.1", "--port", str(SETTINGS["port"]), "--log-level", "warning"]
options += ["--engine", "optimum" if engine == "optimum" else "torch", "--no-model-warmup"]
options += ["--bettertransformer" if engine == "bettertransformer" else "--no-bettertransformer"]
options += ["--device", SETTINGS["device"], "--dtype", SETTINGS["precision"]]
options += ["--pooling-method", "mean"]
for _, batch, *_ in SETTINGS["settings"]:
    options += ["--model-id", model, "--served-model-name", str(batch), "--batch-size", str(batch)]
os.execv(Path(sys.executable).with_name("infinity_emb"), ["infinity_emb", "v2", *options])
