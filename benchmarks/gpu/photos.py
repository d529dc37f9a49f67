"""Write seeded JPEG files to the folder argv[1], as large as ImageNet's. It needs Pillow."""

import sys

import numpy as np
from PIL import Image

rng = np.random.default_rng(0)
for number in range(64):
    size = (500, 375) if number % 4 else (375, 500)
    colours = Image.fromarray(rng.integers(0, 256, (7, 7, 3), np.uint8)).resize(size)
    grainy = np.asarray(colours) + rng.normal(
        0, 10, (*size[::-1], 1)
    )  # Else it decodes too easily.
    photo = Image.fromarray(grainy.clip(0, 255).astype(np.uint8))
    photo.save(f"{sys.argv[1]}/{number:02}.jpg", quality=90)
