"""Write the Hugging Face model argv[1] to the GGUF file argv[2], in float32."""

import json
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors.torch import load_file

sys.path.append(str(Path(__file__).parents[2]))
from tests.support import gguf_writer

folder = Path(snapshot_download(sys.argv[1], allow_patterns=["*.json", "model.safetensors"]))
config = json.loads((folder / "config.json").read_bytes())
values = gguf_writer.sizes(config) | gguf_writer.vocabulary(folder)
values["{}.rope.freq_base"] = float(config["rope_theta"])
weights = {name: t.float().numpy() for name, t in load_file(folder / "model.safetensors").items()}
head_size = config["hidden_size"] // config["num_attention_heads"]
gguf_writer.write(sys.argv[2], "llama", values, gguf_writer.convert("llama", weights, head_size))
