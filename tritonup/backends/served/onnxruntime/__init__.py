"""ONNX models, by the rules of NVIDIA's ONNX Runtime backend."""
