"""Image classification, from the bytes of an ordinary file."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import transformers
from PIL import Image, ImageOps

from .checkpoint import Checkpoint
from .labels import Labels
from .pipeline import BadInput, Item, Row
from .pixels import pixels_for

# Pillow knows more, and runs other programs for some of them.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_MOST_PIXELS = 80_000_000
_MOST_ELONGATED = 100  # Scaling the short side up would make the long one huge.


class ImageClassification:
    chunk_bytes = 2**16
    padding = 0.0

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._hardware = checkpoint.hardware
        self.budget = 32 if self._hardware.is_gpu else 8
        self._pixels = pixels_for(checkpoint.load(transformers.AutoImageProcessor), self._hardware)
        self._model = checkpoint.model(transformers.AutoModelForImageClassification)
        self._hardware.speed_up(self._model)
        self._labels = Labels(self._model.config)

    def prepare(self, rows: Sequence[Row]) -> list[Item]:
        arrays = (self._pixels.prepare(_decode(row.values[0])) for row in rows)
        return [Item(array, kind=str(array.shape)) for array in arrays]

    def compute(self, items: Sequence[Item]) -> Any:
        pixels = self._pixels.finish(np.concatenate([item.value for item in items]))
        logits = self._model(pixel_values=pixels.to(self._hardware.dtype)).logits
        return self._labels.probabilities(logits)

    def outputs(self, results: Sequence[Any]) -> dict[str, Any]:
        return self._labels.outputs(results)


def _decode(content: bytes) -> Any:
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        short, long = sorted(image.size)
        if short * long > _MOST_PIXELS or long > short * _MOST_ELONGATED:
            raise Image.DecompressionBombError
        return ImageOps.exif_transpose(image).convert("RGB")
    except Image.DecompressionBombError:
        raise BadInput(
            f"An image may have {_MOST_PIXELS:,} pixels, and be {_MOST_ELONGATED} times as long "
            "as it is wide. Scale or crop this one."
        ) from None
    except Image.UnidentifiedImageError:
        raise BadInput(
            f"image is none of {', '.join(_FORMATS)}. Send the file's own bytes, and not its "
            "name or base64."
        ) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise BadInput(f"The image is damaged ({error}). Send the whole file.") from None
