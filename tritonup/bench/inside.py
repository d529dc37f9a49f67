"""What Triton's own configs and statistics say about a model and its members."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tritonup.client.http import HttpClient, model_path


@dataclass(frozen=True)
class Work:
    """Counts of one model, over all its versions and all its callers."""

    inferences: int = 0
    executions: int = 0
    compute_ns: int = 0
    """Each execution counted once, however many requests shared it."""

    def __sub__(self, earlier: "Work") -> "Work":
        return Work(
            self.inferences - earlier.inferences,
            self.executions - earlier.executions,
            self.compute_ns - earlier.compute_ns,
        )

    @property
    def mean_batch_size(self) -> float | None:
        return self.inferences / self.executions if self.executions > 0 else None


class Inside(HttpClient):
    """A client that also reads configs and statistics."""

    @classmethod
    def of(cls, outputs: Mapping[str, Any]) -> "Inside":
        key, ca_cert = outputs.get("apiKey"), outputs.get("caCert")
        return cls(outputs["httpUrl"], api_key=key, ca_cert=ca_cert, timeout=60)

    def served_config(self, model: str) -> dict[str, Any]:
        """The config as Triton has completed it."""
        return self._read(model, "config")

    def workers(self, model: str) -> list[str]:
        """The models that compute for this one: itself, or an ensemble's members at any depth."""
        steps = self.served_config(model).get("ensemble_scheduling", {}).get("step", ())
        found = [worker for step in steps for worker in self.workers(step["model_name"])]
        return list(dict.fromkeys(found)) or [model]

    def work(self, model: str) -> Work:
        """Since the model was loaded."""
        versions = self._read(model, "stats")["model_stats"]
        batches = [batch for version in versions for batch in version.get("batch_stats", ())]
        return Work(
            sum(version["inference_count"] for version in versions),
            sum(version["execution_count"] for version in versions),
            sum(batch["compute_infer"]["ns"] for batch in batches),
        )

    def _read(self, model: str, what: str) -> dict[str, Any]:
        with self._call("GET", f"{model_path(model)}/{what}") as response:
            return dict(response.json())
