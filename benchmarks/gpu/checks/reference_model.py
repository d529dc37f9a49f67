"""A Python model with the CPU's logprobs, from transformers. vLLM itself cannot run on a CPU."""

import json
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        import torch
        import transformers

        folder = Path(pb_utils.get_model_dir())
        settings = json.loads((folder / "reference.json").read_text())
        own = folder / settings["model"]
        source = str(own) if own.exists() else settings["model"]
        self.torch, self.tokens = torch, settings["tokens"]
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)

    def execute(self, requests):
        return list(map(self.respond, requests))

    def respond(self, request):
        prompts = pb_utils.get_input_tensor_by_name(request, "text").as_numpy().ravel()
        rows = np.array([self.logprobs(prompt.decode()) for prompt in prompts])
        return pb_utils.InferenceResponse([pb_utils.Tensor("logprobs", rows)])

    def logprobs(self, prompt):
        ids = self.torch.tensor([self.tokenizer.encode(prompt) + self.tokens[:-1]])
        with self.torch.inference_mode():
            logits = self.model(ids, logits_to_keep=len(self.tokens)).logits[0]
            return logits.log_softmax(-1)[range(len(self.tokens)), self.tokens].numpy()
