"""Language models, with the tensors and `model.json` of NVIDIA's vLLM backend."""
