"""Image directories, formats, bit depths and features."""

import struct
import zlib
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from lrtrain import InputError
from lrtrain.problems.texture import compute_cooccurrence_features
from sweeps.experiments.network.data.dataset import ImageFormat
from sweeps.experiments.network.data.new_rows import read_new_rows
from sweeps.experiments.network.data.readers import images
from sweeps.experiments.network.data.reading import read_dataset

FACES = Path(__file__).parents[6] / "shared/data/orl_faces.zip"
GREY = (np.arange(24, dtype=np.uint8) * 11).reshape(4, 6)
DIRECTORY = Path("photos")


def save_image(name, pixels=GREY, **options):
    path = DIRECTORY / name
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


@pytest.fixture(autouse=True)
def _create_two_classes():
    save_image("s2/1.png")
    save_image("s10/1.png", 255 - GREY)


def test_subdirectories_are_classes_and_non_images_are_skipped():
    (DIRECTORY / "README").write_text("Two classes")
    (DIRECTORY / "s2/._1.png").write_text("hidden")
    (DIRECTORY / "s2/loop").symlink_to("..")
    data = read_dataset(DIRECTORY)
    assert data.description.classes == ["s2", "s10"]
    assert data.description.images == ImageFormat("pixels", 6, 4)
    np.testing.assert_array_equal(data.x, [GREY.ravel() / 255, (255 - GREY).ravel() / 255])
    assert data.y.tolist() == [[0], [1]]
    assert data.notes[-1].endswith(": README")
    assert read_dataset(DIRECTORY, positive="s2").y.tolist() == [[1], [0]]


def test_storage_variants_give_the_same_row():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save_image("s2/2.png", np.rot90(GREY), exif=exif)
    save_image("s2/3.png", GREY.astype(np.uint16) * 257)
    save_image("s2/4.pgm", GREY.astype(np.uint16) * 257)
    save_image("s2/5.BMP", np.dstack([GREY] * 3))
    save_image("s2/6.png", np.dstack([0 * GREY] * 3 + [255 - GREY]))
    save_image("s2/7.tif", np.rot90(GREY), exif=exif)
    np.testing.assert_array_equal(read_dataset(DIRECTORY).x[:-1], [GREY.ravel() / 255] * 7)


RGBA_16 = np.random.default_rng(0).integers(0, 2**16, (4, 6, 4), dtype=np.uint16)
GREY_16 = RGBA_16[..., :3] @ [0.299, 0.587, 0.114] / 65535


def write_16_bit_png(path, pixels):
    def encode_chunk(content):
        checksum = struct.pack(">I", zlib.crc32(content))
        return struct.pack(">I", len(content) - 4) + content + checksum

    colour_type = {2: 4, 3: 2, 4: 6}[pixels.shape[2]]
    header = b"IHDR" + struct.pack(">IIBBBBB", 6, 4, 16, colour_type, 0, 0, 0)
    data = b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(encode_chunk, (header, data, b"IEND"))))


def test_16_bit_colour_images_keep_their_precision():
    rgb = RGBA_16[..., :3]
    write_16_bit_png(DIRECTORY / "s2/1.png", rgb)
    (DIRECTORY / "s2/2.ppm").write_bytes(b"P6 6 4 65535\n" + rgb.astype(">u2").tobytes())
    (DIRECTORY / "s2/3.ppm").write_text("P3 6 4 65535\n" + " ".join(map(str, rgb.ravel())))
    for number, options in enumerate([{}, {"byteorder": ">"}, {"compression": "zlib"}], 4):
        tifffile.imwrite(DIRECTORY / f"s2/{number}.tif", rgb, photometric="rgb", **options)
    planes = np.moveaxis(rgb, 2, 0)
    tifffile.imwrite(DIRECTORY / "s2/7.tif", planes, photometric="rgb", planarconfig="separate")
    np.testing.assert_allclose(read_dataset(DIRECTORY).x[:-1], [GREY_16.ravel()] * 7, atol=1e-6)


def test_16_bit_transparency_keeps_its_precision():
    write_16_bit_png(DIRECTORY / "s2/1.png", RGBA_16)
    write_16_bit_png(DIRECTORY / "s2/2.png", RGBA_16[..., 2:])
    expected = 1 - RGBA_16[..., 3] / 65535 * (1 - np.array([GREY_16, RGBA_16[..., 2] / 65535]))
    np.testing.assert_allclose(read_dataset(DIRECTORY).x[:2], expected.reshape(2, -1), atol=1e-6)


@pytest.mark.parametrize("pixels", [255 - GREY, (255 - GREY).astype(np.uint16) * 257])
def test_white_is_zero_tiff_is_not_read_as_its_negative(pixels):
    tifffile.imwrite(DIRECTORY / "s2/2.tif", pixels, photometric="miniswhite")
    np.testing.assert_array_equal(read_dataset(DIRECTORY).x[1], GREY.ravel() / 255)


@pytest.mark.parametrize(("size", "sides"), [(None, (56, 28)), ("3x2", (3, 2)), ("5", (5, 5))])
def test_size_sets_image_dimensions(size, sides):
    save_image("s2/1.png", np.full((100, 200), 51, dtype=np.uint8))
    data = read_dataset(DIRECTORY, size=size)
    assert data.description.images == ImageFormat("pixels", *sides)
    np.testing.assert_allclose(data.x[0], np.full(sides[0] * sides[1], 0.2))


def test_texture_features_match_cooccurrence_features():
    data = read_dataset(DIRECTORY, features="texture")
    np.testing.assert_array_equal(data.x[0], compute_cooccurrence_features(GREY))


def test_new_images_are_read_in_natural_order():
    save_image("s2/10.png")
    save_image("s2/9.png")
    data = read_dataset(DIRECTORY, size="3")
    rows = read_new_rows(DIRECTORY, data.description)
    assert rows.passthrough_columns["file"].to_pylist() == [
        "s2/1.png",
        "s2/9.png",
        "s2/10.png",
        "s10/1.png",
    ]
    np.testing.assert_array_equal(rows.x, data.x)
    single_row = read_new_rows(DIRECTORY / "s10/1.png", data.description)
    assert (single_row.passthrough_columns["file"].to_pylist(), single_row.x.tolist()) == (
        ["1.png"],
        data.x[-1:].tolist(),
    )


def test_unreadable_images_are_named(monkeypatch):
    path = save_image("s2/cut.png")
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(InputError, match=r"cut\.png: cannot read the image"):
        read_dataset(DIRECTORY)
    monkeypatch.setattr(images, "MAX_PIXELS", 20)
    with pytest.raises(InputError, match=r"1\.png: .* more than 20 pixels"):
        read_dataset(DIRECTORY)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("size", "0x3"),
        ("size", "999"),
        ("features", "edges"),
        ("task", "regression"),
        ("group", "a"),
    ],
)
def test_invalid_setting_is_named_in_error(setting, value):
    with pytest.raises(InputError) as error_info:
        read_dataset(DIRECTORY, **{setting: value})
    assert error_info.value.setting == setting


def test_directory_without_class_subdirectories_is_rejected():
    with pytest.raises(InputError, match="give each class a subfolder"):
        read_dataset(DIRECTORY / "s2")


@pytest.mark.skipif(not FACES.exists(), reason="needs ../shared/data")
def test_orl_faces_have_expected_shape_and_classes():
    with ZipFile(FACES) as archive:
        archive.extractall("faces")
    data = read_dataset(Path("faces"))
    assert data.x.shape == (400, 46 * 56)
    assert data.description.classes == [f"s{number}" for number in range(1, 41)]
