"""Turning images into numbers, as pixels or through a pretrained encoder. This needs the extra `ml`."""

import hashlib
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from registry.errors import RowmillError
from registry.learning import sessions
from registry.learning.specs import PinnedImageEncoder

MAX_PIXELS = 50_000_000
# Pillow reads many more formats, some of them through other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")


def pixels(data: bytes, size: int, *, is_grey: bool = False) -> NDArray[np.float64]:
    """Return an image as a square of values from 0 to 1. Raises ValueError with a phrase that follows a column."""
    try:
        with Image.open(BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            upright = ImageOps.exif_transpose(image).convert("L" if is_grey else "RGB")
            square = np.array(upright.resize((size, size), Image.Resampling.BILINEAR), np.float64)
            square /= 255
            return square
    except Image.DecompressionBombError:
        raise ValueError(f"has more than {MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError):
        raise ValueError("is no readable PNG, JPEG, WebP, GIF or BMP image") from None


class ImageEncoder:
    """A loaded model. Raises RowmillError if its file is missing, has changed or is no image encoder."""

    def __init__(self, pinned: PinnedImageEncoder, *, threads: int = 0) -> None:
        self._pinned = pinned
        if file_digest(pinned.name, Path(pinned.path)) != pinned.sha256:
            raise RowmillError(f"{pinned.path} has changed; put it back, and give a new image encoder a new file")
        self._session = sessions.load(pinned.path, f"the image encoder {pinned.name}", threads)
        self._input = self._session.get_inputs()[0].name
        self._output = pinned.output or self._session.get_outputs()[0].name

    def encode(self, data: bytes) -> NDArray[np.float32]:
        """Return an image's vector. Raises ValueError as `pixels` does."""
        image = pixels(data, self._pinned.size)
        # Many exported models take exactly one image, and more at a time are no faster on a CPU.
        batch = ((image - self._pinned.mean) / self._pinned.std).transpose(2, 0, 1)[None].astype(np.float32)
        try:
            output: NDArray[np.float32] = self._session.run([self._output], {self._input: batch})[0][0]
        except Exception as error:
            # ONNX Runtime's errors have no base class of their own.
            raise RowmillError(f"the image encoder {self._pinned.name} does not fit its settings: {error}") from None
        # A transformer gives a vector for each patch, and a convolutional network a map for each channel.
        vector: NDArray[np.float32] = output.mean(axis={2: (0,), 3: (1, 2)}.get(output.ndim, ()))
        return vector


def file_digest(name: str, path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise RowmillError(f"cannot read the image encoder {name} at {path}: {error.strerror}") from None
