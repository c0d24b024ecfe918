"""Read image files as rows of grey pixels or of texture features."""

import re
import sys
import warnings
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from lrtrain.core.errors import InputError, look_up_name
from lrtrain.core.problem import Floats
from lrtrain.problems.texture import compute_cooccurrence_features
from sweeps.core.messages import escape_unprintable, format_count
from sweeps.experiments.network.data.dataset import Dataset, Description, ImageFormat, Input
from sweeps.experiments.network.data.table import MAX_COLUMNS, check_size, format_names
from sweeps.experiments.network.data.targets import describe_classes, order_classes

MAX_PIXELS = 80_000_000

_DEFAULT_SIDE = 56
_TEXTURE_FEATURES = ("energy", "correlation", "homogeneity", "entropy")
_TEXTURE_INPUTS = [f"{name}_{angle}" for angle in (0, 45, 90, 135) for name in _TEXTURE_FEATURES]
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_SUFFIXES = (
    *(".jpg", ".jpeg", ".tif", ".tiff", ".pbm", ".pgm", ".ppm", ".pnm"),
    *(".png", ".bmp", ".gif", ".webp"),
)
_MAX_16_BIT = 2**16 - 1
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
"""ITU-R 601, as Pillow converts 8-bit images."""
_OPPOSITE_BYTE_ORDER = {"L": "B", "B": "L", "N": "B" if sys.byteorder == "little" else "L"}


def read_image_classes(
    directory: Path, features: str, size: str | None, positive: str | None
) -> Dataset:
    """Read `directory`, with one subdirectory per class, as `features` of images of `size`.

    `positive` becomes the second class. Raise InputError for an invalid image or setting.
    """
    features = look_up_name("features", features, {"pixels": "pixels", "texture": "texture"})
    images, skipped = _list_files(directory)
    skipped += [file for file in images if len(file.parts) == 1]
    images = [file for file in images if len(file.parts) > 1]
    classes = list(dict.fromkeys(file.parts[0] for file in images))
    if len(classes) < 2:
        count = format_count(len(classes), "subfolder")
        raise InputError(
            f"{escape_unprintable(str(directory))}: it has images in {count}; "
            f"give each class a subfolder of files that end in {', '.join(_SUFFIXES)}"
        )
    classes = order_classes(classes, positive)
    image_format = _resolve_format(features, size, directory / images[0])
    if features == "texture":
        names = _TEXTURE_INPUTS
        input_note = f"{len(names)} co-occurrence texture features"
    else:
        width, height = image_format.width, image_format.height
        names = [f"pixel_{row}_{column}" for row, column in np.ndindex(height, width)]
        input_note = f"{width}x{height} grey pixels (set size to change)"
    notes = [
        f"Task: classification into {describe_classes(classes)}",
        f"Images: {len(images):,}, each as {input_note}",
    ]
    skipped_names = format_names(map(Path.as_posix, skipped), 5)
    omissions = [f"Left out as no class's images: {skipped_names}"] if skipped else []
    description = Description([Input(name) for name in names], ["class"], classes, image_format)
    class_indices = {name: float(index) for index, name in enumerate(classes)}
    y = np.array([[class_indices[file.parts[0]]] for file in images])
    x = _read_rows(directory, images, image_format, len(names))
    return Dataset(description, x, y, notes=notes + omissions, omissions=omissions)


def read_images(path: Path, image_format: ImageFormat, width: int) -> tuple[Floats, list[str]]:
    """Return the images at `path` as rows of `width` inputs in `image_format`, and their names."""
    directory = path if path.is_dir() else path.parent
    images = _list_files(path)[0] if path.is_dir() else [Path(path.name)]
    if not images:
        raise InputError(
            f"{escape_unprintable(str(path))}: no file in it ends in {', '.join(_SUFFIXES)}"
        )
    return _read_rows(directory, images, image_format, width), list(map(Path.as_posix, images))


def _list_files(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the images and the other files, relative to `directory`, in natural order."""

    def raise_error(error: OSError) -> None:
        raise InputError(
            escape_unprintable(f"{error.filename}: cannot list its files: {error.strerror}")
        )

    files = []
    for parent, subdirectories, names in directory.walk(on_error=raise_error, follow_symlinks=True):
        subdirectories[:] = [
            name
            for name in filter(_is_visible, subdirectories)
            if not parent.resolve().is_relative_to((parent / name).resolve())  # A cyclic link.
        ]
        files += [(parent / name).relative_to(directory) for name in filter(_is_visible, names)]
    files.sort(key=lambda file: [(_get_natural_key(part), part) for part in file.parts])
    images = [file for file in files if file.suffix.lower() in _SUFFIXES]
    return images, [file for file in files if file.suffix.lower() not in _SUFFIXES]


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _get_natural_key(name: str) -> list[str | int]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if part.isdecimal() else part for part in parts]


def _resolve_format(features: str, size: str | None, first_image: Path) -> ImageFormat:
    if size is None:
        if features == "texture":  # Resizing would blur the texture.
            return ImageFormat(features, 0, 0)
        sides = _read_grey_image(first_image).size
        scale = min(1, _DEFAULT_SIDE / max(sides))
        return ImageFormat(features, *(max(1, round(side * scale)) for side in sides))
    match = re.fullmatch(r"([1-9]\d{0,5})(?:\s*[xX\u00d7]\s*([1-9]\d{0,5}))?", str(size).strip())
    if not match:
        message = f"size must be WIDTHxHEIGHT, as in 46x56, or one number; found {size!r}"
        raise InputError(message, "size")
    width, height = int(match[1]), int(match[2] or match[1])
    limit = MAX_COLUMNS if features == "pixels" else MAX_PIXELS
    if width * height > limit:
        raise InputError(f"size may have at most {limit:,} pixels; found {size}", "size")
    return ImageFormat(features, width, height)


def _read_rows(directory: Path, files: list[Path], image_format: ImageFormat, width: int) -> Floats:
    check_size(escape_unprintable(str(directory)), len(files), width)
    x = np.empty((len(files), width))
    for row, file in zip(x, files, strict=True):
        image = _read_grey_image(directory / file)
        if image_format.width:
            size = image_format.width, image_format.height
            image = image.resize(size, Image.Resampling.BILINEAR)
        grey = np.asarray(image, dtype=np.float64).clip(0, 255)
        if image_format.features == "texture":
            row[:] = compute_cooccurrence_features(grey.round().astype(np.uint8))
        else:
            row[:] = grey.ravel() / 255
    return x


def _read_grey_image(path: Path) -> Image.Image:
    """Return the image at `path` upright, on white where it is transparent, as floats to 255."""
    try:
        # Given a path instead of a file, Pillow maps a rotated TIFF in the wrong shape.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            return _decode_image(file)
    except UnidentifiedImageError:
        cause = "it is damaged, or not an image"
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise InputError(
        escape_unprintable(f"{path}: cannot read the image: {cause}; replace or remove it")
    )


def _decode_image(file: IO[bytes]) -> Image.Image:
    stored = Image.open(file, formats=_FORMATS)
    if stored.width * stored.height > MAX_PIXELS:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
    if (channels := _read_16_bit_channels(stored, file)) is not None:
        grey = channels[..., :3] @ _LUMA_WEIGHTS
        if channels.shape[2] == 4:
            grey = 1 - channels[..., 3] * (1 - grey)
        return Image.fromarray((grey * 255).astype(np.float32))
    tags = getattr(stored, "tag_v2", {})
    is_white_zero = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):
        white = 1 if image.mode == "F" else _MAX_16_BIT
        values = np.asarray(image, dtype=np.float64)
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values are not between 0 and {white}")
        if is_white_zero:  # Pillow inverts only images of up to 8 bits.
            values = white - values
        return Image.fromarray((values * 255 / white).astype(np.float32))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("L").convert("F")


def _read_16_bit_channels(stored: ImageFile.ImageFile, file: IO[bytes]) -> Floats | None:
    """Return the RGB or RGBA values, from 0 to 1, of a colour image of 16 bits per channel.

    Pillow keeps only the high byte of each. Decoding in the opposite byte order gives the low byte.
    """
    if stored.mode not in ("RGB", "RGBA") or not stored.tile:
        return None
    codec, _, offset, arguments = stored.tile[0]
    raw_mode, *rest = _as_tuple(arguments)
    if codec.startswith("ppm") and (max_value := rest[-1]) > 255:
        file.seek(offset)
        content = file.read()
        values = np.frombuffer(content, ">u2") if codec == "ppm" else np.array(content.split(), int)
        shape = stored.height, stored.width, 3
        return np.asarray(values[: np.prod(shape)].reshape(shape) / max_value)
    if not re.fullmatch(r"\w+;16[LBN]", str(raw_mode)):
        return None
    is_planar = getattr(stored, "tag_v2", {}).get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
    if (is_planar and codec == "libtiff") or raw_mode.startswith("RGBa"):
        raise ValueError("its 16-bit layout is not supported (save it as a 16-bit PNG)")
    high = np.asarray(ImageOps.exif_transpose(stored), dtype=np.float64)
    swapped = Image.open(file, formats=_FORMATS)
    swapped.tile = [tile._replace(args=_swap_byte_order(tile.args)) for tile in swapped.tile]
    low = np.asarray(ImageOps.exif_transpose(swapped))
    if raw_mode == "LA;16B":  # It was unpacked as four separate bytes.
        low = low[..., [1, 1, 1, 3]]
    return np.asarray((256 * high + low) / _MAX_16_BIT)


def _as_tuple(arguments: Any) -> tuple[Any, ...]:
    return arguments if isinstance(arguments, tuple) else (arguments,)


def _swap_byte_order(arguments: Any) -> Any:
    raw_mode, *rest = _as_tuple(arguments)
    swapped = "RGBA" if raw_mode == "LA;16B" else raw_mode[:-1] + _OPPOSITE_BYTE_ORDER[raw_mode[-1]]
    return (swapped, *rest) if isinstance(arguments, tuple) else swapped
