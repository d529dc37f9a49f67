"""The models that the peers serve: functions from a batch of requests to their answers."""

import importlib
import json
import os
import re
import sys
from pathlib import Path

SETTINGS = json.loads(os.environ["PEER"])
DEVICE = SETTINGS["device"]
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

sys.path.append(str(Path(__file__).parents[2]))


def load():
    """`model` is a name in `MODELS`, or has a folder of weights for each of several names.

    With several, each request says which one it `wants`.
    """
    chosen = SETTINGS["model"]
    if isinstance(chosen, str):
        models = {chosen: MODELS[chosen]()}
    else:
        models = {name: MODELS[name](folder) for name, folder in chosen.items()}
    print("model loaded", file=sys.stderr, flush=True)
    if len(models) == 1:
        return models.popitem()[1]
    return lambda requests: models[requests[0]["wants"]](requests)


def import_libraries():
    if "resnet" in SETTINGS["model"]:
        importlib.import_module("torchvision")
        return
    for name in ("auto.modeling_auto", "auto.tokenization_auto", "distilbert.modeling_distilbert"):
        importlib.import_module(f"transformers.models.{name}")


def to_json(answer):
    """Python's own encoder would take longer over an embedding than a GPU does."""
    import msgspec

    return msgspec.json.encode(answer, enc_hook=lambda array: array.tolist())


def hardware(config=None):
    """Our engine's. Like ours, a peer then runs without cuDNN's attention, which plans slowly."""
    from tritonup.backends.served.engine.hardware import Hardware

    return Hardware(DEVICE, "auto", config)


def precision():
    """That of our engine's matrix products here."""
    return hardware().product_type


def text_model(kind, name):
    """A function from requests to the model's output and the attention mask."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = kind.from_pretrained(name, dtype=precision()).to(DEVICE)

    def run(requests):
        texts = [request["text"] for request in requests]
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(DEVICE)
        return model(batch.input_ids, batch.attention_mask), batch.attention_mask

    return run


def classifier(name=DISTILBERT):
    """As the peers' own examples serve it."""
    import torch
    from transformers import AutoModelForSequenceClassification

    run = text_model(AutoModelForSequenceClassification, name)

    @torch.inference_mode()
    def classify(requests):
        return [{"probs": row} for row in run(requests)[0].logits.float().softmax(-1).tolist()]

    return classify


def embedder(name):
    """The mean of a text's tokens, at a length of 1."""
    import torch
    from transformers import AutoModel

    run = text_model(AutoModel, name)

    @torch.inference_mode()
    def embed(requests):
        output, mask = run(requests)
        sums = (output.last_hidden_state * mask[:, :, None]).sum(1, dtype=torch.float32)
        return [{"embedding": row} for row in torch.nn.functional.normalize(sums).cpu().numpy()]

    return embed


def own(folder=None, *, embeds=False):
    """Our engine, which leaves only the servers to differ."""
    import torch

    from tritonup.backends.served.engine import checkpoint, download, pipeline, settings, text

    chosen = settings.Settings("embedding" if embeds else "text-classification", DISTILBERT)
    folder = Path(folder or download.download(DISTILBERT, None))
    kind, key = (text.Embedding, "embedding") if embeds else (text.TextClassification, "probs")
    task = kind(checkpoint.Checkpoint(folder, chosen, DEVICE))
    runner = pipeline.Pipeline(task, 1, lambda: None)

    @torch.inference_mode()
    def answer(requests):
        rows = [pipeline.Row((request["text"].encode(),), {}) for request in requests]
        return [{key: row} for row in runner.run(rows)]

    return answer


class Encode:
    """sentence-transformers, as its own examples use it."""

    batch = 32

    def __init__(self):
        from sentence_transformers import SentenceTransformer

        self.model = SentenceTransformer(MINILM, device=DEVICE, model_kwargs={"dtype": precision()})

    def __call__(self, requests):
        texts = [request["text"] for request in requests]
        return [{"embedding": row} for row in self.model.encode(texts, batch_size=self.batch)]


def decode_jpeg(content):
    """The pixels that ResNet-50 reads, still as bytes."""
    import torch
    from torchvision import io
    from torchvision.transforms.v2 import InterpolationMode, functional

    encoded = torch.frombuffer(bytearray(content), dtype=torch.uint8)
    image = io.decode_jpeg(encoded, io.ImageReadMode.RGB)
    scaled = functional.resize(image, [256], InterpolationMode.BICUBIC)
    return functional.center_crop(scaled, [224, 224]).contiguous().numpy()


def resnet(folder):
    """torchvision's, with the weights of transformers' in `folder`. It takes decoded images."""
    import numpy as np
    import torch
    from safetensors.torch import load_file
    from torchvision.models.resnet import Bottleneck, ResNet

    config, scale = (
        json.loads(Path(folder, name).read_text())
        for name in ("config.json", "preprocessor_config.json")
    )
    model, dtype = ResNet(Bottleneck, config["depths"]), hardware().dtype
    weights = load_file(Path(folder, "model.safetensors"))
    model.load_state_dict({_in_torchvision(name): each for name, each in weights.items()})
    model.eval().to(DEVICE, dtype, memory_format=torch.channels_last)
    mean, std = (
        255 * torch.tensor(scale[key], device=DEVICE)[:, None, None]
        for key in ("image_mean", "image_std")
    )

    @torch.inference_mode()
    def classify(images):
        pixels = (torch.from_numpy(np.stack(images)).to(DEVICE) - mean) / std
        logits = model(pixels.to(dtype, memory_format=torch.channels_last))
        return [{"probs": row} for row in logits.float().softmax(-1).cpu().numpy()]

    return classify


def _in_torchvision(name):
    kinds = {"convolution": "conv", "normalization": "bn"}
    for pattern, new in (
        (r"resnet\.embedder\.embedder\.(\w+)", lambda m: f"{kinds[m[1]]}1"),
        (r"resnet\.encoder\.stages\.(\d)\.layers", lambda m: f"layer{int(m[1]) + 1}"),
        (r"layer\.(\d)\.(\w+)", lambda m: f"{kinds[m[2]]}{int(m[1]) + 1}"),
        (r"shortcut\.(\w+)", lambda m: f"downsample.{list(kinds).index(m[1])}"),
        (r"classifier\.1", "fc"),
    ):
        name = re.sub(pattern, new, name)
    return name


def generator(name=SMOLLM):
    """A batch runs until its longest answer is whole, and each is cut to its own length."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    dtype = hardware(AutoConfig.from_pretrained(name)).product_type
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(DEVICE)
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


MODELS = {
    "transformers": classifier,
    "own": own,
    "embedder": embedder,
    "own embedder": lambda folder: own(folder, embeds=True),
    "encode": Encode,
    "resnet": resnet,
    "smollm": generator,
    "llama": generator,
}
