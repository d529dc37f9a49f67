import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        values = [pb.get_input_tensor_by_name(one, "input").as_numpy() for one in requests]
        return [pb.InferenceResponse([pb.Tensor("output", 1 + 2 * x)]) for x in values]
