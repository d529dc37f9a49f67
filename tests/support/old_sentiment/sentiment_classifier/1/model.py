"""Classifies the texts of all the requests in a dynamic batch with one forward pass."""

import json
import os
import secrets
from typing import Any

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        # By default torch's idle threads spin for milliseconds, on cores that Triton needs.
        os.environ.setdefault("GOMP_SPINCOUNT", "20000")
        # Imported late: Triton also imports this file just to look at the config.
        from cores import Cores
        from distilbert import Classifier

        config = json.loads(args["model_config"])
        self.cores = Cores(sum(group["count"] for group in config["instance_group"]))
        given = {key: value["string_value"] for key, value in config["parameters"].items()}
        on_gpu = args["model_instance_kind"] == "GPU"
        gpu = int(args["model_instance_device_id"]) if on_gpu else None
        self.classifier = Classifier(given["model"], gpu, given.get("precision", "auto"))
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
        responses: list[Any] = [None] * len(requests)
        texts: list[list[int]] = []
        rows: dict[int, slice] = {}
        for index, request in enumerate(requests):
            try:
                own = self.read(request)
            except ValueError as error:
                self.errors.increment(1)
                # Raising would fail every request of the batch.
                failure = pb_utils.TritonError(str(error), pb_utils.TritonError.INVALID_ARG)
                responses[index] = pb_utils.InferenceResponse(error=failure)
            else:
                rows[index] = slice(len(texts), len(texts) + len(own))
                texts += own
        if texts:
            with self.cores.taken(lone=len(requests) == 1):
                probs = self.classifier(texts)
            for index, own_rows in rows.items():
                answer = pb_utils.Tensor("probs", probs[own_rows])
                responses[index] = pb_utils.InferenceResponse([answer])
        return responses

    def read(self, request: Any) -> list[list[int]]:
        """The request's texts as token ids, without their padding."""
        padded = pb_utils.get_input_tensor_by_name(request, "input_ids").as_numpy()
        lengths = pb_utils.get_input_tensor_by_name(request, "length").as_numpy().ravel().tolist()
        longest = min(padded.shape[1], self.classifier.max_tokens)
        if min(lengths) < 1 or max(lengths) > longest:
            raise ValueError(f"Each length must be from 1 to {longest}.")
        texts = [row[:length] for row, length in zip(padded.tolist(), lengths, strict=True)]
        if any(min(text) < 0 or max(text) >= self.classifier.vocabulary for text in texts):
            raise ValueError(f"input_ids must be from 0 to {self.classifier.vocabulary - 1}.")
        return texts
