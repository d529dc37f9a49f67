"""The engine's quicker ways to prepare texts and images, against transformers' own."""

import random

import numpy as np
import transformers
from PIL import Image

from tests.tritonup.backends.engine.tiny_models import WORDPIECE, save
from tritonup.backends.served.engine.checkpoint import Checkpoint
from tritonup.backends.served.engine.hardware import Hardware
from tritonup.backends.served.engine.pixels import Direct, Processed, pixels_for
from tritonup.backends.served.engine.settings import Settings
from tritonup.backends.served.engine.tokenizer import Tokenizer

PLAIN = ["the", "New", "York", "unbelievably", "z" * 101, "[", "CLS]", *"'.\n\t\r\u2019      "]
ODD = ["ΟΔΟΣ", "İ", "Très", "한국어", "素晴", "🙂", "[SEP]", "[mask]", "COVID19", "\u0301", "\0"]
TOKENIZERS = {
    "plain": ({}, []),
    "cased": ({"do_lower_case": False}, []),
    "cut on the left": ({"truncation_side": "left"}, []),
    "an added word": ({}, ["covid19"]),
    "an added phrase": ({}, ["new york"]),
}
SQUARE = {"height": 48, "width": 48}
PROCESSORS = {
    "ResNet": ("ConvNext", {"size": {"shortest_edge": 224}}),
    "never cropped": ("ConvNext", {"size": {"shortest_edge": 384}}),
    "ViT": ("ViT", {"size": {"height": 40, "width": 56}}),
    "DeiT": ("DeiT", {"size": {"height": 55, "width": 61}, "crop_size": SQUARE}),
    "DINOv2": ("Bit", {"size": {"shortest_edge": 55}, "crop_size": SQUARE}),
    "no crop": ("Bit", {"size": {"shortest_edge": 55}, "do_center_crop": False}),
    "a crop that pads": ("Bit", {"size": {"shortest_edge": 41}, "crop_size": SQUARE}),
    "a longest edge": ("Bit", {"size": {"shortest_edge": 224, "longest_edge": 448}}),
    "not normalized": ("ViT", {"do_normalize": False}),
    "not resized": ("ViT", {"do_resize": False}),
    "another kind": ("Levit", {}),
}


def texts_that_differ(folder, options, added):
    own = transformers.AutoTokenizer.from_pretrained(WORDPIECE, **options)
    own.add_tokens(added)
    own.save_pretrained(folder)
    ours = Tokenizer(Checkpoint(folder, Settings("embedding", "m", max_length=24), "cpu"))
    rng, differing = random.Random(0), []
    texts = [*map(chr, range(256)), *map(chr, range(0x2000, 0x2030))]
    texts = [f"An{character}Other" for character in texts]
    for _ in range(150):
        pieces = [*rng.choices(PLAIN, k=rng.randrange(40)), *rng.choices(ODD, k=rng.randrange(3))]
        texts.append("".join(rng.sample(pieces, len(pieces))))
    pairs = [(text[: rng.randrange(1, 30)], rng.choice(texts) or "a") for text in texts[-150:]]
    got = [*ours.texts([*texts, "New\nYork"]), *ours.pairs(pairs)]
    for given, tokens in zip([*zip(texts), ("New\nYork",), *pairs], got, strict=True):
        expected = own(*given, truncation=True, max_length=24)
        if (tokens.ids, tokens.types) != (expected["input_ids"], expected["token_type_ids"]):
            differing.append(given)
    return {"quick": ours._encoder is not ours._rust, "differing": differing[:3]}


def pixels_that_differ(kind, options):
    processor, hardware = (
        getattr(transformers, f"{kind}ImageProcessorPil")(**options),
        Hardware("cpu", "float32"),
    )
    ours, own = pixels_for(processor, hardware), Processed(processor, hardware)
    rng, most = np.random.default_rng(1), 0
    for size in [(1, 1), (2, 150), (256, 256), (375, 500), *rng.integers(9, 400, (4, 2))]:
        image = Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8))
        apart = ours.finish(ours.prepare(image)).numpy() - own.prepare(image)
        most = max(most, float(abs(apart).max()))
    return {"quick": type(ours) is Direct, "apart": most}


def compare_all(folder):
    save(folder, "bert")
    return {
        "texts": {name: texts_that_differ(folder, *case) for name, case in TOKENIZERS.items()},
        "images": {name: pixels_that_differ(*case) for name, case in PROCESSORS.items()},
    }
