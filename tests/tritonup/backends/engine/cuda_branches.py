"""The engine's code for a GPU, on the pretended one, with the models that `tiny_models` saved."""

import gc
import io

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

from tests.tritonup.backends.engine.pretend_gpu import Gpu
from tests.tritonup.backends.engine.tiny_models import TASKS, TEXTS, apart
from tritonup.backends.served.batching import Batcher, Request
from tritonup.backends.served.engine.checkpoint import Checkpoint
from tritonup.backends.served.engine.images import ImageClassification
from tritonup.backends.served.engine.pipeline import Pipeline, Row
from tritonup.backends.served.engine.settings import Settings

KINDS = TASKS | {"image-classification": ImageClassification}
MODELS = {
    "embedding/roberta": "embedding",
    "embedding/llama": "embedding",
    "embedding/every-bert/model": "embedding",
    "embedding/cls-electra/model": "embedding",
    "embedding/dense/model": "embedding",
    "scoring/bert": "reranking",
    "scoring/distilbert-None": "text-classification",
    "resnet": "image-classification",
}


def save_resnet(folder):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=5)
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(folder)
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 16}).save_pretrained(folder)


def rows_for(task):
    if task != "image-classification":
        return [Row((text.encode(),) * (1 + (task == "reranking")), {}) for text in TEXTS]
    files = [io.BytesIO() for _ in range(6)]
    for seed, file in enumerate(files):
        pixels = np.random.default_rng(seed).integers(0, 256, (20, 30, 3), np.uint8)
        Image.fromarray(pixels).save(file, "JPEG")
    return [Row((file.getvalue(),), {}) for file in files]


def load(folder, task, device, precision):
    served = KINDS[task](Checkpoint(folder, Settings(task, "m", precision=precision), device))
    return Pipeline(served, 2, lambda: None).run


def on_the_gpu(gpu, folder, task, expected):
    rows = rows_for(task)
    exact = apart(np.stack(load(folder, task, "cuda:0", "float32")(rows)), expected)
    gc.collect()
    gpu.peak = before = gpu.used
    run = load(folder, task, "cuda:0", "auto")
    found = {"float32": exact, "kept": gpu.used - before, "loading": gpu.peak - before}
    saved = [each for path in folder.rglob("*.safetensors") for each in load_file(path).items()]
    found["weights"] = sum(weight.nbytes for _, weight in saved) // 2
    found["layers"] = sum(weight.nbytes for name, weight in saved if ".layer." in name) // 2
    for name, batch in (("few", rows[:2] + rows[5:6]), ("many", rows[:2] * 20 + rows[5:6])):
        waits, calls = gpu.waits, gpu.calls
        run(batch[:32] if task == "image-classification" else batch)
        found[name] = {"waits": gpu.waits - waits, "calls": gpu.calls - calls}
    gpu.peak = idle = gpu.used
    found["float16"] = apart(np.stack(run(rows)), expected)
    gpu.size = idle + (gpu.peak - idle) // 2
    found["in half the room"] = apart(np.stack(run(rows)), expected)
    gpu.size = 2**40
    return found


def left_by_failures(gpu):
    """Bytes, with Python's collector as far off as it may be."""

    def model(inputs, wanted):
        work = torch.ones(1000, device="cuda:0")
        try:
            raise KeyError(len(work))
        except KeyError:
            raise ValueError from None

    before, batcher = gpu.used, Batcher({"max_batch_size": 4, "input": []}, model)
    errors = batcher.run([Request({"x": np.ones((1, 1))}, ["y"])] * 4)
    assert [type(error) for error in errors] == [ValueError] * 4
    return gpu.used - before


def compare_all(folder):
    """The process keeps the GPU, so this comes last."""
    save_resnet(folder / "resnet")
    expected = {
        name: np.stack(load(folder / name, task, "cpu", "float32")(rows_for(task)))
        for name, task in MODELS.items()
    }
    gc.freeze()
    gpu = Gpu(capability=(7, 5)).switch_on()
    gc.disable()
    found = {n: on_the_gpu(gpu, folder / n, task, expected[n]) for n, task in MODELS.items()}
    return {"models": found, "left by failures": left_by_failures(gpu)}
