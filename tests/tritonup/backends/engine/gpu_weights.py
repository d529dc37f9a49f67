"""Writes models that can fill a GPU or fault on it, and prints what two CTC models hear on one."""

import json
import sys
from pathlib import Path

import torch
import transformers

from tests.tritonup.backends.engine.pretend_gpu import Gpu
from tritonup.backends.served.engine.checkpoint import Checkpoint
from tritonup.backends.served.engine.pipeline import Pipeline, Row
from tritonup.backends.served.engine.settings import Settings
from tritonup.backends.served.engine.speech import speech_task


class Lookup(torch.nn.Module):
    """Gives `10 * x[0]` for an index under 10, and needs 400 bytes for each number of `x`."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.arange(0.0, 100, 10))

    def forward(self, x):
        return self.table[x.long().repeat(50)][:1]


def heard_by_ctc(folder, weight):
    """In float16, by a model whose last layer has weights of about that size."""
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.Wav2Vec2Config(**sizes, intermediate_size=8, conv_dim=[4] * 7)
    model = transformers.AutoModelForCTC.from_config(config)
    torch.nn.init.normal_(model.lm_head.weight, std=weight)
    model.save_pretrained(folder)
    transformers.AutoProcessor.from_pretrained("facebook/wav2vec2-base-960h").save_pretrained(
        folder
    )
    task = speech_task(Checkpoint(folder, Settings("speech-to-text", "m"), "cuda:0"))
    sound = Path(__file__).with_name("weather.ogg").read_bytes()
    with torch.inference_mode():
        return repr(Pipeline(task, 1, lambda: None).run([Row((sound,), {})])[0])


def write_llama(folder):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, intermediate_size=8, vocab_size=49152)
    transformers.AutoModelForCausalLM.from_config(config).half().save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)


def main(folder):
    torch.manual_seed(0)
    torch.jit.script(Lookup()).save(folder / "model.pt")
    shapes = ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(Lookup(), (torch.ones(3),), dynamic_shapes=shapes)
    torch.export.save(program, folder / "model.pt2")
    write_llama(folder / "llama")
    Gpu().switch_on()
    json.dump([heard_by_ctc(folder / str(size), size) for size in (1, 1e6)], sys.stdout)


main(Path(sys.argv[1]))
