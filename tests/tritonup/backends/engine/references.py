"""What the reference libraries answer, one input at a time. It also writes the inputs' files."""

import io
import json
import os
import sys
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import av
import numpy as np
import torch
import transformers
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer

from tests.tritonup.backends.engine import cuda_branches, shortcuts, tiny_models
from tritonup.backends.served.engine.download import download

RATE = 16_000


def write_images(folder):
    """Blurred noise, in the forms in which pictures come."""
    rng = np.random.default_rng(0)

    def picture(mode, size):
        coarse = Image.fromarray(rng.integers(0, 256, (6, 6, 4), np.uint8))
        return coarse.resize(size, Image.Resampling.BICUBIC).convert(mode)

    turned = Image.Exif()
    turned[0x0112] = 6  # As a phone that is held upright saves it.
    picture("RGB", (400, 300)).save(folder / "phone.jpg", exif=turned)
    picture("CMYK", (90, 260)).save(folder / "print.jpg")
    picture("RGBA", (64, 64)).save(folder / "clear.png")
    picture("L", (1, 1)).save(folder / "dot.png")
    picture("P", (300, 200)).save(folder / "palette.gif")
    picture("RGB", (250, 250)).save(folder / "web.webp")
    return sorted(folder.iterdir())


def write_sound(path, samples, codec, rate=RATE):
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = RATE
        for packet in [*stream.encode(frame), *stream.encode(None)]:
            file.mux(packet)


def read_sound(path):
    resampler = av.AudioResampler("flt", "mono", RATE)
    with av.open(io.BytesIO(path.read_bytes())) as file:
        frames = [
            out for frame in [*file.decode(audio=0), None] for out in resampler.resample(frame)
        ]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def transcribe(name, path):
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    samples = read_sound(path)
    long = len(samples) > 30 * RATE
    whole = {"truncation": False, "padding": "longest"} if long else {}
    features = processor(
        samples, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True, **whole
    )
    tokens = model.generate(**features, return_timestamps=long, task="transcribe")
    return processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()


def in_bfloat16(models, task, rows, output):
    """The engine's answers, as a newer processor computes them by default."""
    folder = download(models[task], None)
    return tiny_models.ours(folder, task, rows, precision="bfloat16")[output].tolist()


@torch.inference_mode()
def main(folder, asked):
    for name in ("images", "sounds", "tiny"):
        (folder / name).mkdir()
    models, texts = asked["models"], asked["texts"]
    samples = read_sound(Path(asked["speech"]))
    for name, codec in (("a.wav", "pcm_s16le"), ("a.mp3", "mp3"), ("a.m4a", "aac")):
        write_sound(folder / "sounds" / name, samples, codec, 44_100)
    apart = np.concatenate([samples, np.zeros(27 * RATE, np.float32), samples])
    write_sound(folder / "sounds/long.flac", apart, "flac")
    classifier = transformers.pipeline("image-classification", models["image"], device="cpu")
    found = {
        "embedding": SentenceTransformer(models["embedding"]).encode(texts, batch_size=1).tolist(),
        "reranking": CrossEncoder(models["reranking"])
        .predict(asked["pairs"], batch_size=1)
        .tolist(),
        "image": {path.name: classifier(str(path))[0] for path in write_images(folder / "images")},
        "speech": {
            name: transcribe(models["speech"], folder / "sounds" / name)
            for name in ("a.wav", "long.flac")
        },
        "bfloat16": {
            "embedding": in_bfloat16(models, "embedding", [[text] for text in texts], "embedding"),
            "reranking": in_bfloat16(models, "reranking", asked["pairs"], "score"),
        },
        "tiny": tiny_models.compare_all(folder / "tiny"),
        "shortcuts": shortcuts.compare_all(folder / "shortcuts"),
        "cuda": cuda_branches.compare_all(folder / "tiny"),
    }
    json.dump(found, sys.stdout)


main(Path(sys.argv[1]), json.load(sys.stdin))
