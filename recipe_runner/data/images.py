"""Reading images, and fitting them to a model's input."""

from pathlib import Path

import numpy as np

from recipe_runner.arrays import Array
from recipe_runner.data.records import Geometry
from recipe_runner.errors import InputError
from recipe_runner.recipe.sections.preprocess import Image

LUMA = np.array([0.299, 0.587, 0.114])
ONE = 2048


def read_image(path: Path) -> Array:
    """Upright RGB from 0 to 255: [height, width, 3]. Transparency is dropped."""
    from PIL import Image as Pillow
    from PIL import ImageOps, UnidentifiedImageError

    try:
        with Pillow.open(path) as file:
            picture = ImageOps.exif_transpose(file)
            if picture.mode.startswith("I"):
                return from_array(np.rint(np.asarray(picture) / 257))
            if picture.mode == "P":
                picture = picture.convert("RGBA")
            return np.asarray(picture.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Pillow.DecompressionBombError) as error:
        reason = "" if isinstance(error, UnidentifiedImageError) else f": {error}"
        hint = "Restore it, or take it out of the set."
        raise InputError(f"it is corrupt, or is not an image{reason}", hint) from None


def from_array(values: Array) -> Array:
    """An image that was stored as an array, in gray, RGB or RGBA."""
    if values.ndim == 4 and len(values) == 1:
        values = values[0]
    if values.ndim == 2:
        values = values[..., None]
    if values.ndim == 3 and values.shape[2] not in (1, 3, 4) and len(values) in (1, 3):
        values = values.transpose(1, 2, 0)
    if values.ndim != 3 or values.shape[2] not in (1, 3, 4):
        hint = "Store it as [height, width, channels]. For ready inputs, leave preprocess out."
        raise InputError(f"an array of shape {list(values.shape)} is no image", hint)
    return np.repeat(values, 3, axis=2) if values.shape[2] == 1 else values[..., :3]


def channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 3 and shape[-1] not in (1, 3) and shape[-3] in (1, 3)


def input_size(shape: tuple[int, ...]) -> tuple[int, int]:
    """The height and width of a model's input."""
    sides = shape[-2:] if channels_first(shape) else shape[-3:-1]
    if len(shape) < 3:
        hint = "Set image.size to [height, width]."
        raise InputError(f"the model's input {list(shape)} does not tell an image's size", hint)
    return sides[0], sides[1]


def fit_image(pixels: Array, image: Image, size: tuple[int, int]) -> tuple[Array, Geometry]:
    """[height, width, channels] of that size, and where the picture lies in it."""
    (height, width), (rows, columns) = size, pixels.shape[:2]
    if image.fit != "stretch":
        ratio = (min if image.fit == "letterbox" else max)(height / rows, width / columns)
        # Rounded down as detectors do in training, but not by a float's own error.
        height, width = (max(1, int(side * ratio + 1e-6)) for side in (rows, columns))
    resized = _resize(pixels, height, width, image.resize)
    centered = image.anchor == "center"
    top, left = (int((a - b) / 2) * centered for a, b in zip(size, (height, width), strict=True))
    canvas = np.full((*size, 3), image.fill, np.float64)
    visible = resized[max(0, -top) :, max(0, -left) :][: size[0], : size[1]]
    canvas[max(0, top) :, max(0, left) :][:height, :width] = visible
    geometry = Geometry(columns, rows, width / columns, height / rows, left, top)
    if image.order == "gray":
        gray = (canvas @ LUMA)[..., None]
        return np.rint(gray) if pixels.dtype == np.uint8 else gray, geometry
    return canvas[..., ::-1] if image.order == "bgr" else canvas, geometry


def _resize(pixels: Array, height: int, width: int, method: str) -> Array:
    if pixels.shape[:2] == (height, width):
        return pixels
    if method == "bilinear":
        return _bilinear(pixels, height, width)
    from PIL import Image as Pillow

    kernel = Pillow.Resampling["BILINEAR" if method == "antialias" else method.upper()]
    planes = np.moveaxis(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32), 2, 0)
    pictures = (Pillow.fromarray(plane).resize((width, height), kernel) for plane in planes)
    return np.dstack([np.asarray(picture) for picture in pictures])


def _bilinear(pixels: Array, height: int, width: int) -> Array:
    """Between the nearest pixels, with no smoothing first, which Pillow cannot do."""
    above, below, down = _neighbors(pixels.shape[0], height)
    left, right, across = _neighbors(pixels.shape[1], width)
    down, across = down[:, None, None], across[:, None]
    if pixels.dtype != np.uint8:
        rows = pixels[:, left] * (1 - across) + pixels[:, right] * across
        return np.asarray(rows[above] * (1 - down) + rows[below] * down)
    # OpenCV has weights of 11 bits and drops low bits on the way, which shows in a detector's mAP.
    down, across = (np.rint(share * ONE).astype(np.int32) for share in (down, across))
    rows = (pixels[:, left] * (ONE - across) + pixels[:, right] * across) >> 4
    return np.asarray(((rows[above] * (ONE - down) >> 16) + (rows[below] * down >> 16) + 2) >> 2)


def _neighbors(old: int, new: int) -> tuple[Array, Array, Array]:
    """For each new pixel, the old ones on either side of its centre, and the second one's share."""
    centers = (np.arange(new) + 0.5) * old / new - 0.5
    before = np.floor(centers).astype(int)
    return np.maximum(before, 0), np.minimum(before + 1, old - 1), centers - before
