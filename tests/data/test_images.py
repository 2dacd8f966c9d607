import numpy as np
import pytest
from PIL import Image

from recipe_runner.errors import InputError
from tests.support.data_sets import prepared, takes

PIXELS = np.arange(2 * 4 * 3, dtype=np.uint8).reshape(2, 4, 3) * 10
GRAY = PIXELS[..., 0]


def read(folder, picture, shape, name="a.png", saving=None, **image):
    (folder / "set").mkdir(exist_ok=True)
    picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    picture.save(folder / "set" / name, **saving or {})
    return prepared(folder, takes(*shape), preprocess=[{"image": image}], evaluation="set")[name][0]


@pytest.mark.parametrize(
    ("picture", "expected"),
    [
        (PIXELS, PIXELS),
        (GRAY, np.dstack([GRAY] * 3)),
        (GRAY.astype(np.uint16) * 257, np.dstack([GRAY] * 3)),
        (np.dstack([PIXELS, GRAY]), PIXELS),
        (Image.fromarray(PIXELS).quantize(), PIXELS),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, picture, expected):
    np.testing.assert_array_equal(read(tmp_path, picture, (1, 2, 4, 3)), expected)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = read(tmp_path, np.rot90(PIXELS), (1, 2, 4, 3), saving={"exif": exif})
    np.testing.assert_array_equal(upright, PIXELS)


def test_order_scale_mean_and_std_in_the_models_layout(tmp_path):
    image = {"order": "bgr", "scale": "1/10", "mean": [1, 2, 3], "std": 2}
    expected = (PIXELS[..., ::-1] / 10 - [1, 2, 3]) / 2
    np.testing.assert_allclose(
        read(tmp_path, PIXELS, (1, 3, 2, 4), **image), expected.transpose(2, 0, 1), atol=1e-6
    )


@pytest.mark.parametrize(
    ("size", "image", "expected"),
    [
        ((4, 4), {"fit": "letterbox"}, [[114] * 4, *GRAY, [114] * 4]),
        ((3, 4), {"fit": "letterbox", "anchor": "top-left", "fill": 0}, [*GRAY, [0] * 4]),
        ((2, 2), {"fit": "crop"}, GRAY[:, 1:3]),
        ((2, 2), {"fit": "crop", "anchor": "top-left"}, GRAY[:, :2]),
        ((1, 2), {"resize": "bilinear"}, [[75, 135]]),
        ((1, 2), {}, [[81, 129]]),
    ],
)
def test_fitting(tmp_path, size, image, expected):
    fitted = read(tmp_path, GRAY, (1, *size, 1), order="gray", **image)
    np.testing.assert_array_equal(fitted[..., 0], expected)


def test_a_truncated_image_is_named(tmp_path):
    read(tmp_path, np.tile(PIXELS, (40, 20, 1)), (1, 8, 8, 3), "a.jpg")
    (tmp_path / "set/b.jpg").write_bytes((tmp_path / "set/a.jpg").read_bytes()[:-200])
    with pytest.raises(InputError, match=r"b.jpg: it is corrupt"):
        prepared(tmp_path, takes(1, 8, 8, 3), preprocess=["image"], evaluation="set")


def test_images_without_an_image_step_say_what_to_add(tmp_path):
    read(tmp_path, PIXELS, (1, 2, 4, 3))
    with pytest.raises(InputError, match="holds no samples") as caught:
        prepared(tmp_path, takes(1, 2, 4, 3), evaluation="set")
    assert "- image:" in caught.value.hint
