"""TorchScript models, by the rules of NVIDIA's PyTorch backend."""
