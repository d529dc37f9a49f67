"""The engine's quicker ways to prepare texts and images, against transformers' own."""

import random

import numpy as np
import transformers
from PIL import Image

from tests.tritonup.backends.engine.tiny_models import WORDPIECE, save
from tritonup.backends.served.engine import words
from tritonup.backends.served.engine.checkpoint import Checkpoint
from tritonup.backends.served.engine.hardware import Hardware
from tritonup.backends.served.engine.pixels import Direct, Processed, pixels_for
from tritonup.backends.served.engine.settings import Settings
from tritonup.backends.served.engine.tokenizer import Tokenizer

PIECES = [
    *(
        "the",
        "New",
        "York",
        "unbelievably",
        "ΟΔΟΣ",
        "İ",
        "한국어",
        "素晴",
        "🙂",
        "z" * 101,
        "'",
        ".",
    ),
    *("[SEP]", "[MASK]", "[", "CLS]", "covid19", "\u0301", "\u0327", "\u200b", "\ufffd", "\0"),
    *("\n", "\t", "\r", "\x0b", "\x0c", "\x1c", "\x85", "\xa0", "\u3000", *[" "] * 12),
]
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
    texts = ["".join(rng.choices(PIECES, k=rng.randrange(50))) for _ in range(300)]
    pairs = [(text[: rng.randrange(1, 30)], rng.choice(texts) or "a") for text in texts]
    got = [*ours.texts([*texts, "New York"]), *(ours.pairs([pair])[0] for pair in pairs)]
    for given, tokens in zip([*zip(texts), ("New York",), *pairs], got, strict=True):
        expected = own(*given, truncation=True, max_length=24)
        if (tokens.ids, tokens.types) != (expected["input_ids"], expected["token_type_ids"]):
            differing.append(given)
    return {"quick": ours._words is not None, "differing": differing[:3]}


def most_words_kept():
    remembered, most = (
        words.Words(transformers.AutoTokenizer.from_pretrained(WORDPIECE)._tokenizer),
        0,
    )
    limit, words._MOST_KEPT = words._MOST_KEPT, 1000
    for number in range(1000):
        remembered.ids([f"{number} and"])
        most = max(most, len(remembered._known))
    words._MOST_KEPT = limit
    return most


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
        "words kept": most_words_kept(),
        "images": {name: pixels_that_differ(*case) for name, case in PROCESSORS.items()},
    }
