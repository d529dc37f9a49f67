"""Turns texts into DistilBERT's token ids."""

import json
import secrets
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils
from huggingface_hub import hf_hub_download
from tokenizers import BertWordPieceTokenizer

MAX_TOKENS = 512
# Far more than 512 tokens of prose. Cutting first keeps one huge text from stalling its batch.
MAX_CHARACTERS = 32_768


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        name = json.loads(args["model_config"])["parameters"]["model"]["string_value"]
        self.tokenizer = BertWordPieceTokenizer(hf_hub_download(name, "vocab.txt"), lowercase=True)
        self.tokenizer.enable_truncation(MAX_TOKENS)
        # Triton counts a returned error as a success. Instances that shared labels would crash it.
        labels = {"model": args["model_name"], "version": args["model_version"]}
        self.family = pb_utils.MetricFamily(
            name="tritonup_returned_errors_total",
            description="Requests answered with an error, which Triton counts as successes.",
            kind=pb_utils.MetricFamily.COUNTER,
        )
        self.errors = self.family.Metric(labels=labels | {"engine": secrets.token_hex(4)})

    def finalize(self) -> None:
        del self.errors, self.family  # In this order.

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.answer(request) for request in requests]

    def answer(self, request: Any) -> Any:
        raw = pb_utils.get_input_tensor_by_name(request, "text").as_numpy().ravel()
        try:
            texts = [text.decode()[:MAX_CHARACTERS] for text in raw]
        except UnicodeDecodeError as error:
            self.errors.increment(1)
            # Raising would fail every request of the batch.
            message = f"text is not UTF-8 ({error}). Encode it as UTF-8 and send it again."
            return pb_utils.InferenceResponse(
                error=pb_utils.TritonError(message, pb_utils.TritonError.INVALID_ARG)
            )
        rows = [self.tokenizer.encode(text).ids for text in texts]
        length = np.array([[len(row)] for row in rows], dtype=np.int32)
        input_ids = np.zeros((len(rows), length.max()), dtype=np.int32)
        for padded, row in zip(input_ids, rows, strict=True):
            padded[: len(row)] = row
        return pb_utils.InferenceResponse(
            [pb_utils.Tensor("input_ids", input_ids), pb_utils.Tensor("length", length)]
        )
