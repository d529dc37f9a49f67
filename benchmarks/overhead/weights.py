"""Write models with next to no arithmetic, and inputs for them, into argv[1]. It needs torch."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

MINILM, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "microsoft/resnet-50"
WIDTH, VECTOR = 4, 384
SIZE = {"hidden_size": WIDTH, "intermediate_size": WIDTH}
SIZE |= {"num_hidden_layers": 1, "num_attention_heads": 1}


def text_model(folder, kind):
    kind.from_config(transformers.BertConfig(**SIZE)).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(MINILM).save_pretrained(folder)


def widen(folder):
    """Stages that make the vector as long as MiniLM's, since each number has to be sent."""
    stages = {"Pooling": {}, "Dense": {"out_features": VECTOR}, "Normalize": {}}
    paths = {"Transformer": ""} | {kind: kind for kind in stages}
    listed = [{"type": f"sentence_transformers.{kind}", "path": p} for kind, p in paths.items()]
    (folder / "modules.json").write_text(json.dumps(listed))
    for kind, config in stages.items():
        (folder / kind).mkdir()
        (folder / kind / "config.json").write_text(json.dumps(config))
    save_file({"linear.weight": torch.randn(VECTOR, WIDTH)}, folder / "Dense/model.safetensors")


def image_model(folder):
    config = transformers.ViTConfig(**SIZE, patch_size=56, num_labels=1000)
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(folder)
    transformers.AutoImageProcessor.from_pretrained(RESNET).save_pretrained(folder)


def texts(rng):
    """Words are drawn by Zipf's law, so that some take several tokens, as in prose."""
    known = transformers.AutoTokenizer.from_pretrained(MINILM).get_vocab()
    common = [word for word in sorted(known, key=known.get) if word.isalpha() and word.isascii()]
    rare = [first + second for first in common[-100:] for second in common[100:200]]
    words = np.array([*(word for word in common if len(word) > 1), *rare], dtype=object)
    odds = 1 / np.arange(1, len(words) + 1)

    def drawn(count, length):
        marks = rng.choice(np.array(["", ",", "."], object), (count, length), p=(0.88, 0.07, 0.05))
        rows = rng.choice(words, (count, length), p=odds / odds.sum()) + marks
        return [" ".join(row[: rng.integers(length // 2, length)]).capitalize() for row in rows]

    return {"short": drawn(4096, 20), "long": drawn(4096, 200)}


def photo(rng):
    """Of ImageNet's usual size, with about as much detail."""
    shapes = Image.fromarray(rng.integers(30, 226, (24, 32, 3), np.uint8)).resize((500, 375))
    grain = rng.normal(0, 9, (375, 500, 1))
    pixels = (np.asarray(shapes) + grain).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG", quality=90)
    return content.getvalue()


def main(folder):
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    text_model(folder / "embedding", transformers.AutoModel)
    widen(folder / "embedding")
    text_model(folder / "text-classification", transformers.AutoModelForSequenceClassification)
    image_model(folder / "image-classification")
    rng = np.random.default_rng(0)
    (folder / "texts.json").write_text(json.dumps(texts(rng)))
    for number in range(16):
        (folder / f"{number}.jpg").write_bytes(photo(rng))


main(Path(sys.argv[1]))
