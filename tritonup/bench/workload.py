"""The requests that a measurement sends, over and over."""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tritonup.client import Signature, Tensors
from tritonup.client.values import one_step_sequence, to_stream_request

_LABELS = 1_000_000


@dataclass(frozen=True)
class Workload:
    """Inputs for one model, used in turn."""

    model: str
    signature: Signature
    inputs: Sequence[Tensors]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    source: str = ""
    """Where the inputs came from, in words."""
    first_label: int | None = None
    """Begins the prompts of the first pass through the inputs. Each pass has the next number."""

    def afresh(self) -> "Workload":
        """An engine reuses its work on a prompt that it has seen, and would seem too fast."""
        engine = any(spec.name == "sampling_parameters" for spec in self.signature.inputs)
        return replace(self, first_label=random.randrange(_LABELS)) if engine else self

    def tensors(self, number: int) -> Tensors:
        return self.inputs[number % len(self.inputs)]

    def request_parameters(self) -> dict[str, Any]:
        """For a stateful model, each request is a sequence of its own."""
        return {**self.parameters, **one_step_sequence(self.signature)}

    def stream_body(self, number: int) -> dict[str, Any]:
        """The request for a model that streams its answers."""
        flat = to_stream_request(self.signature, self.tensors(number))
        if not self.signature.generates_text:
            return flat | self.request_parameters()
        body = {name: values[0] if len(values) == 1 else values for name, values in flat.items()}
        if self.first_label is not None and isinstance(body["text_input"], str):
            label = (self.first_label + number // len(self.inputs)) % _LABELS
            body["text_input"] = f"{label} {body['text_input']}"
        body |= {"stream": True, "exclude_input_in_output": True}
        # Older releases of NVIDIA's backend cannot count, and send one token in each response.
        if any(spec.name == "return_num_output_tokens" for spec in self.signature.inputs):
            body["return_num_output_tokens"] = True
        if any(isinstance(value, list | dict) for value in self.parameters.values()):
            return {"sampling_parameters": json.dumps(dict(self.parameters)), **body}
        return body | {"parameters": dict(self.parameters)}

    def tokens_in(self, response: Mapping[str, Any]) -> int:
        """The tokens in one response of a stream."""
        if not self.signature.generates_text:
            return 0
        count = response.get("num_output_tokens", 1)
        return int(sum(count) if isinstance(count, list) else count)
