"""Speech to text, from the bytes of an ordinary file."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import av
import numpy as np
import transformers

from .checkpoint import Checkpoint
from .hardware import to_rows
from .pipeline import BadInput, Item, Row

# FFmpeg also knows playlists, for which it would open other files and addresses.
_FORMATS = "wav,mp3,flac,ogg,mov,matroska,aac,aiff,caf,amr,mpeg,asf"
_SHORTEST_SECONDS = 0.05


class _Speech:
    chunk_bytes = 2**18
    padding = 0.0

    def __init__(self, checkpoint: Checkpoint, kind: Any, minutes: int) -> None:
        self._hardware, self._minutes = checkpoint.hardware, minutes
        self._extractor = checkpoint.load(transformers.AutoFeatureExtractor)
        self._tokenizer = checkpoint.load(transformers.AutoTokenizer)
        self._model = checkpoint.model(kind)
        self._hardware.speed_up(self._model)

    def outputs(self, results: Sequence[Any]) -> dict[str, Any]:
        return {"text": np.array([[text.strip().encode()] for text in results], dtype=object)}

    def _samples(self, row: Row) -> Any:
        return decode(row.values[0], self._extractor.sampling_rate, self._minutes)

    def _features(self, samples: Any, **options: Any) -> Any:
        rate = self._extractor.sampling_rate
        return self._extractor(samples, sampling_rate=rate, return_tensors="np", **options)

    def _inputs(self, items: Sequence[Item]) -> dict[str, Any]:
        inputs = {}
        for name in items[0].value:
            tensor = self._hardware.tensor(np.concatenate([item.value[name] for item in items]))
            inputs[name] = tensor.to(self._hardware.dtype) if tensor.is_floating_point() else tensor
        return inputs


class Whisper(_Speech):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint, transformers.AutoModelForSpeechSeq2Seq, minutes=60)
        self.budget = 16 if self._hardware.is_gpu else 4
        config = self._model.generation_config
        # A model for English alone may list languages all the same, and refuses each of them.
        known = getattr(config, "is_multilingual", True) and getattr(config, "lang_to_id", None)
        self._languages = [token.strip("<|>") for token in known or ()]

    def prepare(self, rows: Sequence[Row]) -> list[Item]:
        return [self._item(self._language(row.parameters), self._samples(row)) for row in rows]

    def compute(self, items: Sequence[Item]) -> Any:
        options: dict[str, Any] = {"return_timestamps": items[0].size == self.budget}
        if self._languages:
            options |= {"language": items[0].kind or None, "task": "transcribe"}
        tokens = self._model.generate(**self._inputs(items), **options)
        return self._tokenizer.batch_decode(tokens, skip_special_tokens=True)

    def _item(self, language: str, samples: Any) -> Item:
        """A recording that is longer than the model's window is read in turns, and alone."""
        long = len(samples) > self._extractor.n_samples
        options = {"truncation": False, "padding": "longest"} if long else {}
        features = self._features(samples, return_attention_mask=True, **options)
        return Item(features, self.budget if long else 1, language)

    def _language(self, parameters: Mapping[str, Any]) -> str:
        language, known = parameters.get("language", ""), self._languages or ["en"]
        if language and language not in known:
            raise BadInput(
                f"The model has no language {str(language)[:80]!r}. Leave `language` out, or "
                f"choose from {', '.join(sorted(known))}."
            )
        return str(language) if self._languages else ""


class Ctc(_Speech):
    """wav2vec2 and its relatives, which read a whole recording at once."""

    budget = 1  # Padding would change what many of them hear.

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint, transformers.AutoModelForCTC, minutes=5)

    def prepare(self, rows: Sequence[Row]) -> list[Item]:
        return [Item(self._features(self._samples(row))) for row in rows]

    def compute(self, items: Sequence[Item]) -> Any:
        logits = to_rows(self._model(**self._inputs(items)).logits)
        return self._tokenizer.batch_decode(logits.argmax(-1))


def speech_task(checkpoint: Checkpoint) -> Whisper | Ctc:
    return Whisper(checkpoint) if checkpoint.config.model_type == "whisper" else Ctc(checkpoint)


def decode(content: bytes, rate: int, minutes: int) -> Any:
    """The file's sound as one channel of float32, at `rate` samples a second."""
    parts, count = [], 0
    try:
        with av.open(io.BytesIO(content), "r", options={"format_whitelist": _FORMATS}) as file:
            if not file.streams.audio:
                raise BadInput("The file has no sound. Send a recording.")
            resampler = av.AudioResampler("flt", "mono", rate)
            for frame in file.decode(audio=0):
                parts += (new := resampler.resample(frame))
                count += sum(part.samples for part in new)
                if count > minutes * 60 * rate:
                    raise BadInput(f"This model takes {minutes} minutes at most. Split the file.")
            parts += resampler.resample(None)
    except av.FFmpegError as error:
        raise BadInput(
            f"audio is not a sound file that can be read ({error.strerror}). Send the bytes of a "
            "WAV, MP3, M4A, FLAC, Ogg or WebM file, and not its name or base64."
        ) from None
    if sum(part.samples for part in parts) < _SHORTEST_SECONDS * rate:
        raise BadInput(f"The recording is under {_SHORTEST_SECONDS} seconds. Send a longer one.")
    return np.concatenate([part.to_ndarray()[0] for part in parts])
