"""From decoded images to a model's input, as its processor in transformers would make it."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from PIL import Image

from .hardware import Hardware, Tensor

# These only resize, crop the middle and normalize.
_PLAIN = re.compile(r"(Beit|Bit|CLIP|ConvNext|DeiT|MobileNetV[12]|Siglip|ViT)ImageProcessor\w*")
_PLAIN_SIZES = ({"shortest_edge"}, {"height", "width"})
_NEVER_CROPPED = 384  # ConvNext's rule.
_TRIAL_SHAPES = ((301, 457, 3), (90, 61, 3))
_ROUNDING = 1e-5


class Processed:
    """Any model's input, from the processor itself."""

    def __init__(self, processor: Any, hardware: Hardware) -> None:
        self._processor, self._hardware = processor, hardware

    def prepare(self, image: Any) -> Any:
        """An array of one image, for a worker thread to make."""
        return self._processor(image, return_tensors="pt")["pixel_values"].numpy()

    def finish(self, batch: Any) -> Tensor:
        """Such arrays, joined, as the model's input on its device."""
        return self._hardware.tensor(batch)


class Direct:
    """The same input without the processor's copies. Its arithmetic is left to the device."""

    def __init__(self, processor: Any, hardware: Hardware) -> None:
        self._hardware, self._filter = hardware, Image.Resampling(processor.resample)
        self._edge = _side(processor.size, "shortest_edge")
        self._size = _sides(processor.size)
        cropped = getattr(processor, "do_center_crop", False)
        self._crop = _sides(processor.crop_size) if cropped else None
        if share := getattr(processor, "crop_pct", None):
            self._size = self._crop = (self._edge, self._edge)
            self._edge = int(self._edge / share) if self._edge < _NEVER_CROPPED else 0
        mean, spread = (
            np.reshape(x, (-1, 1, 1)) for x in (processor.image_mean, processor.image_std)
        )
        self._scale = hardware.tensor((processor.rescale_factor / spread).astype(np.float32))
        self._shift = hardware.tensor((-mean / spread).astype(np.float32))

    def prepare(self, image: Any) -> Any:
        short, (width, height) = min(image.size), self._size
        if self._edge:
            width, height = (int(self._edge * side / short) for side in image.size)
        across, down = self._crop or (width, height)
        left, top = (width - across) // 2, (height - down) // 2
        # Resizing only the middle is quicker, but rounds otherwise, and that can change a label.
        resized = image.resize((width, height), self._filter)
        return np.array(resized.crop((left, top, left + across, top + down)))[None]

    def finish(self, batch: Any) -> Tensor:
        planes = self._hardware.tensor(batch).permute(0, 3, 1, 2)
        numbers = planes.to(torch.float32, memory_format=torch.contiguous_format)
        return numbers.mul_(self._scale).add_(self._shift)

    def equals(self, own: Processed) -> bool:
        """Tried on noise. Where torchvision is installed, the processor resizes otherwise."""
        for shape in _TRIAL_SHAPES:
            image = Image.fromarray(np.random.default_rng(0).integers(64, 192, shape, np.uint8))
            got, expected = (
                self.finish(self.prepare(image)).cpu().numpy(),
                own.prepare(image),
            )
            if got.shape != expected.shape or abs(got - expected).max() > _ROUNDING:
                return False
        return True


def pixels_for(processor: Any, hardware: Hardware) -> Direct | Processed:
    own, kind = Processed(processor, hardware), type(processor)
    if kind.__module__.startswith("transformers.models.") and _PLAIN.fullmatch(kind.__name__):
        with suppress(TypeError, ValueError):  # Such as a processor that has no size.
            limits = {name for name, pixels in dict(processor.size).items() if pixels}
            if limits in _PLAIN_SIZES and (direct := Direct(processor, hardware)).equals(own):
                return direct
    return own


def _sides(size: Any) -> tuple[int, int]:
    return _side(size, "width"), _side(size, "height")


def _side(size: Any, name: str) -> int:
    return int(dict(size).get(name) or 0)
