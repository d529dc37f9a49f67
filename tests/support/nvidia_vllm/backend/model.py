"""The stand-in's face to Triton: NVIDIA's tensors, errors and ways of noticing a cancellation."""

import json
import threading
from pathlib import Path

import numpy as np
import sampling_rules
import triton_python_backend_utils as pb
from scripted_engine import Record, Words, play, take_script
from tokenizers import Tokenizer

FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
OUTPUTS = {"text_output": "STRING", "finish_reason": "STRING", "cumulative_logprob": "FP32"}
OUTPUTS |= {"logprobs": "STRING", "num_input_tokens": "UINT32", "num_output_tokens": "UINT32"}
SWITCHES = ["stream", "exclude_input_in_output", *(f"return_{name}" for name in [*OUTPUTS][1:])]
INPUTS = dict.fromkeys(("text_input", "image", "sampling_parameters"), "STRING")
INPUTS |= dict.fromkeys(SWITCHES, "BOOL")


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        for name, kind in INPUTS.items():
            tensor = {"name": name, "data_type": f"TYPE_{kind}", "optional": name != "text_input"}
            config.add_input(tensor | {"dims": [-1 if name == "image" else 1]})
        for name, kind in OUTPUTS.items():
            dims = [1 if name == "num_input_tokens" else -1]
            config.add_output({"name": name, "data_type": f"TYPE_{kind}", "dims": dims})
        config.set_model_transaction_policy({"decoupled": True})
        config.set_max_batch_size(0)
        return config

    def initialize(self, args):
        folder = Path(pb.get_model_dir())
        engine, own = (
            json.loads((folder / f"{n}.json").read_text()) for n in ("model", "stand_in")
        )
        self.control, self.spelling = Path(own["control"]), own["spelling"]
        self.max_model_len = engine["max_model_len"]

        def file(name):
            model = engine.get("tokenizer") or engine["model"]
            if (folder / model).is_dir():
                return folder / model / name
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(model, name, revision=engine.get("revision")))

        self.tokenizer = Tokenizer.from_file(str(file("tokenizer.json")))
        end = json.loads(file("tokenizer_config.json").read_text())["eos_token"]
        self.words = Words(self.tokenizer, end if isinstance(end, str) else end["content"])
        self.threads = []

    def execute(self, requests):
        self.threads = [thread for thread in self.threads if thread.is_alive()]
        for request in requests:
            given = {tensor.name(): tensor.as_numpy()[0] for tensor in request.inputs()}
            # Outside any handler, so what is no JSON object fails as a broken model does.
            sampling = json.loads(given.get("sampling_parameters", request.parameters()))
            adapter = sampling.get("lora_name")
            sender = request.get_response_sender()
            if adapter is not None:
                sender.send(_failure("LoRA feature is not enabled."), FINAL)
                continue
            switches = {name: bool(given[name]) for name in SWITCHES if name in given}
            record = Record(
                self.control,
                prompt=given["text_input"].decode(errors="replace"),
                sampling=sampling,
                parameters=json.loads(request.parameters()),
                switches=switches,
            )
            work = (sender, given["text_input"], sampling, switches, record)
            self.threads.append(threading.Thread(target=self._serve, args=work))
            self.threads[-1].start()

    def finalize(self):
        for thread in self.threads:
            thread.join()

    def _serve(self, sender, text, sampling, switches, record):
        try:
            last = self._generate(sender, text.decode(), sampling, switches, record)
        except Exception as error:
            record.update(outcome="error", error=str(error))
            last = _failure(f"Error generating stream: {error}")
        sender.send(last, FINAL)

    def _generate(self, sender, prompt, sampling, switches, record):
        """Sends every response but the last, which it returns."""
        stream = switches.get("stream", False)
        echo = not switches.get("exclude_input_in_output", stream)
        if echo and stream:
            raise ValueError("When streaming, `exclude_input_in_output` = False is not allowed.")
        values = sampling_rules.read(sampling, self.spelling, self.tokenizer.get_vocab_size())
        tokens = self.tokenizer.encode(prompt).ids
        misread = sampling_rules.misread(sampling, values)
        record.update(prompt_tokens=tokens, constraint=values["constraint"], misread=misread)
        if not tokens:
            raise ValueError("The decoder prompt cannot be empty")
        if len(tokens) >= self.max_model_len:
            raise ValueError(
                f"The decoder prompt (length {len(tokens)}) is longer than the maximum model "
                f"length of {self.max_model_len}. Make sure that `max_model_len` is no smaller "
                "than the number of text tokens."
            )
        responses = Responses(switches, prompt * echo, len(tokens), values["logprobs"] is not None)
        script, room = take_script(self.control, prompt), self.max_model_len - len(tokens)
        cancelled = False  # A stream looks only after it has sent something.
        for output, done in play(script, values, self.words, room, record):
            cancelled = cancelled if stream else sender.is_cancelled()
            if cancelled or done:
                outcome = "cancelled" if cancelled else output.finish_reason
                record.update(outcome=outcome, made=output.made)
                if cancelled and stream:
                    return _failure("Request was cancelled", pb.TritonError.CANCELLED)
                return responses.next(output)
            if stream:
                sender.send(responses.next(output))
                cancelled = sender.is_cancelled()


class Responses:
    """Remembers how much was sent by position, whichever choice that was."""

    def __init__(self, switches, echo, prompt_tokens, scored):
        self._switches, self._echo, self._scored = switches, echo, scored
        self._prompt_tokens = prompt_tokens
        self._characters = self._tokens = 0

    def next(self, output):
        logprobs = output.logprobs[self._tokens :] if self._scored else None
        total = output.cumulative_logprob if self._scored else np.nan
        arrays = {
            "text_output": _strings(self._echo + output.text[self._characters :]),
            "finish_reason": _strings(str(output.finish_reason)),
            "cumulative_logprob": np.array([total], dtype=np.float32),
            "logprobs": _strings(json.dumps(logprobs)),
            "num_input_tokens": np.array(self._prompt_tokens, dtype=np.uint32),  # No dimension.
            "num_output_tokens": np.array([output.made - self._tokens], dtype=np.uint32),
        }
        self._characters, self._tokens = len(output.text), output.made
        return pb.InferenceResponse(
            [
                pb.Tensor(name, array)
                for name, array in arrays.items()
                if name == "text_output" or self._switches.get(f"return_{name}")
            ]
        )


def _strings(text):
    return np.array([text.encode()], dtype=object)


def _failure(message, code=None):
    return pb.InferenceResponse(error=pb.TritonError(message, code or pb.TritonError.INTERNAL))
