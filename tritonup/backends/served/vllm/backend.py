"""The `vllm` backend's face to Triton: `execute` only queues, and one thread generates."""

import json
import queue
import secrets
import threading
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils

from ..config import flag, limit_spinning, own_threads, parameter
from ..failures import Failures
from ..gpu_faults import end_if_lost, ran_out
from ..imports import lasting
from ..tensor_backend import warn_of_cpu
from . import settings, strict
from .contract import INPUTS, OUTPUTS, Exchange, fail
from .params import BadRequest, Structure
from .scheduler import Scheduler
from .waiting import WatchedExchange

# Each look at a request's cancellation is a round trip to Triton's own process.
_CANCEL_POLL_SECONDS = 0.25
_COMPILERS = 4
_FULL = (
    "The GPU ran out of memory, even for this request alone. Send a shorter prompt, or lower "
    "max_num_batched_tokens in model.json."
)


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(model_config: Any) -> Any:
        config = model_config.as_dict()
        for side, tensors in (("input", INPUTS), ("output", OUTPUTS)):
            listed = {tensor["name"] for tensor in config[side]}
            config[side] += [tensor for tensor in tensors if tensor["name"] not in listed]
        model_config.set_model_transaction_policy({"decoupled": True})
        model_config.set_max_batch_size(0)  # The engine batches; Triton must not.
        return model_config

    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        if not pb_utils.using_decoupled_model_transaction_policy(config):
            raise ValueError("A vllm model must be decoupled. Leave Triton's auto-completion on.")
        chosen, ignored = settings.read(Path(pb_utils.get_model_dir()))
        if ignored:
            pb_utils.Logger.log_warn(f"{config['name']}: the portable engine ignores {ignored}.")
        limit_spinning()
        # Imported late: Triton also imports this file just to complete the config.
        with lasting():
            import torch

            from .loader import load

        gpu = {
            "GPU": int(args["model_instance_device_id"]),
            "MODEL": int(parameter(config, "GPU_DEVICE_IDS").split(",")[0] or 0),
        }.get(args["model_instance_kind"])
        self._arrivals: queue.SimpleQueue[Exchange | None] = queue.SimpleQueue()
        self._compilers = ThreadPoolExecutor(_COMPILERS, thread_name_prefix="grammar")
        self._open: list[Exchange] = []
        self._closing = False
        loaded: Future[None] = Future()

        def engine() -> None:
            # Were another thread to load, it would keep OpenMP workers of its own. With more
            # workers than cores they all sleep between operations, which costs a third.
            try:
                torch.set_num_threads(own_threads(config, torch.get_num_threads()))
                network, self._language, limits = load(chosen, gpu)
                self._scheduler, self._device = Scheduler(network, limits), network.layout.device
            except BaseException as error:
                loaded.set_exception(error)
            else:
                loaded.set_result(None)
                self._serve()

        self._thread = threading.Thread(target=engine, name="engine", daemon=True)
        self._thread.start()
        loaded.result()
        self._name = config["name"]
        if args["model_instance_kind"] == "GPU" and self._device.type == "cpu":
            warn_of_cpu(self._name, "Install a CUDA build of torch.")
        self._counters = _Counters(args, enabled=flag(config, "REPORT_CUSTOM_METRICS"))
        self._failures = Failures(args)

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            sender = request.get_response_sender()
            try:
                exchange = WatchedExchange(request, sender, self._language)
                if exchange.structure:  # Aside, so that neither arrivals nor steps wait for it.
                    self._compilers.submit(self._compile, exchange, exchange.structure)
                else:
                    self._arrivals.put(exchange)
            except Exception as error:
                self._report(sender, error, is_strict=strict.is_asked(request.parameters()))

    def finalize(self) -> None:
        """Finish the requests under way, so that a reload loses none."""
        self._compilers.shutdown()
        self._arrivals.put(None)
        self._thread.join()
        self._counters.close()
        self._failures.close()

    def _compile(self, exchange: Exchange, structure: Structure) -> None:
        try:
            guides = self._language.guides_for(structure, len(exchange.generations))
        except BaseException as error:  # A panic in Rust is no Exception.
            self._report(exchange.sender, error, is_strict=exchange.strict)
            return
        for generation, guide in zip(exchange.generations, guides, strict=True):
            generation.guide = guide
        self._arrivals.put(exchange)

    def _serve(self) -> None:
        polled = time.monotonic()
        while self._open or not self._closing:
            try:
                self._admit()
                if time.monotonic() - polled > _CANCEL_POLL_SECONDS:
                    polled = time.monotonic()
                    self._drop_cancelled()
                self._step()
            except Exception as error:
                # Were this thread to die, every later request would wait for ever.
                self._scheduler.clear()
                while self._open:
                    exchange = self._open.pop()
                    self._report(exchange.sender, error, is_strict=exchange.strict)

    def _admit(self) -> None:
        """Take in what has arrived, waiting only when there is nothing to do."""
        while not (self._open or self._closing) or not self._arrivals.empty():
            exchange = self._arrivals.get()
            if exchange is None:
                self._closing = True
                continue
            self._open.append(exchange)
            self._counters.add("prompt", exchange.prompt_tokens)
            for generation in exchange.generations:
                self._scheduler.add(generation)

    def _drop_cancelled(self) -> None:
        for exchange in [each for each in self._open if each.sender.is_cancelled()]:
            self._close(exchange)
            fail(exchange.sender, "Request was cancelled", pb_utils.TritonError.CANCELLED)

    def _step(self) -> None:
        self._counters.add("generation", self._scheduler.step())
        for exchange in list(self._open):
            try:
                if not exchange.respond():
                    continue
            except Exception as error:
                self._report(exchange.sender, error, is_strict=exchange.strict)
            self._close(exchange)

    def _close(self, exchange: Exchange) -> None:
        self._open.remove(exchange)
        for generation in exchange.generations:
            self._scheduler.remove(generation)

    def _report(self, sender: Any, error: BaseException, *, is_strict: bool) -> None:
        try:
            self._failures.add()
            if isinstance(error, BadRequest):
                message, code = str(error), pb_utils.TritonError.INVALID_ARG
            else:
                pb_utils.Logger.log_error("".join(traceback.format_exception(error)))
                message = _FULL if ran_out(error) else f"Generation failed: {error!r}"
                code = pb_utils.TritonError.INTERNAL
                if self._device.type == "cuda":
                    end_if_lost(self._name, str(self._device))
            if is_strict:  # NVIDIA's backend does not tell whose fault it was.
                message, code = strict.ERROR_PREFIX + message, pb_utils.TritonError.INTERNAL
            fail(sender, message, code)
        except pb_utils.TritonModelException as unsent:
            pb_utils.Logger.log_error(f"A failure could not be sent to its client: {unsent}")


class _Counters:
    """The token counters of NVIDIA's backend, under the same names."""

    def __init__(self, args: dict[str, str], *, enabled: bool) -> None:
        labels = {"model": args["model_name"], "version": args["model_version"]}
        # Triton frees a series when any one of its owners unloads, and then crashes on the next
        # use. During a reload two engines overlap, so each must have series of its own.
        labels["engine"] = secrets.token_hex(4)
        self._families = {
            kind: pb_utils.MetricFamily(
                name=f"vllm:{kind}_tokens_total",
                description=f"Number of {word} tokens processed.",
                kind=pb_utils.MetricFamily.COUNTER,
            )
            for kind, word in (("prompt", "prefill"), ("generation", "generation"))
            if enabled
        }
        self._metrics = {kind: each.Metric(labels=labels) for kind, each in self._families.items()}

    def add(self, kind: str, tokens: int) -> None:
        if tokens and kind in self._metrics:
            self._metrics[kind].increment(tokens)

    def close(self) -> None:
        self._metrics.clear()  # Triton requires that metrics go before their families.
        self._families.clear()
