"""Images and sounds as a model's inputs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps

from .models import loading

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")
SOUND_SUFFIXES = (".flac", ".mp3", ".ogg", ".wav")
LONGEST_SOUND = 30  # seconds
_TIFF_BITS_PER_SAMPLE = 258  # the tag's number


def _white_of(image: Image.Image, path: Path) -> int:
    """The highest value of a grey image with over 8 bits a pixel, which Pillow would clip."""
    if image.mode.startswith("I;16"):
        bits: tuple[int, ...] = getattr(image, "tag_v2", {}).get(_TIFF_BITS_PER_SAMPLE, (16,))
        return (1 << bits[0]) - 1
    if image.mode == "I" and image.format in ("PNG", "PPM"):
        return 0xFFFF
    raise ValueError(
        f"{path} has signed, 32-bit or floating-point pixels, whose range is unknown; "
        "convert it to 8 or 16 bits"
    )


def _read_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image)
            if image.mode[0] in "IF":
                levels = np.asarray(upright) * (255 / _white_of(image, path))
                upright = Image.fromarray(levels.round().astype(np.uint8))
            return upright.convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read image {path}: {error}") from None


def image_reader(model_name: str, config: Any, side: int | None) -> Callable[[Path], Any]:
    """Gives a file's keywords for the model, at its usual size or `side` pixels square."""
    with loading(model_name):
        processor = transformers.AutoImageProcessor.from_pretrained(model_name)
    sizes: dict[str, Any] = {}
    if side is not None:
        if side < max(_patch(config)):
            raise ValueError(f"--image-size {side} is smaller than the model's patches")
        square = {"height": side, "width": side}
        crops = getattr(processor, "do_center_crop", False)
        sizes = (
            {"size": {"shortest_edge": side}, "crop_size": square} if crops else {"size": square}
        )
    others = {"interpolate_pos_encoding": True} if sizes else {}

    def read(path: Path) -> Any:
        pixels = processor(_read_image(path), return_tensors="pt", **sizes)["pixel_values"]
        return {"pixel_values": pixels, **others}

    return read


def _patch(config: Any) -> list[int]:
    size = getattr(getattr(config, "vision_config", config), "patch_size", 1)
    return torch.tensor(size).expand(2).tolist()


def count_patches(config: Any, inputs: Any) -> int:
    (height, width), (down, across) = inputs["pixel_values"].shape[-2:], _patch(config)
    return int(height // down * (width // across))


def read_sound(path: Path, rate: int) -> torch.Tensor:
    """The file's start, as one channel at `rate` samples a second."""
    import soundfile

    try:
        with soundfile.SoundFile(path) as file:
            channels = file.read(LONGEST_SOUND * file.samplerate, "float32", always_2d=True)
            count = round(len(channels) * rate / file.samplerate)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"cannot read sound {path}: {error.error_string}") from None
    if count < rate // 10:
        raise ValueError(f"{path} is shorter than a tenth of a second")
    wave = torch.from_numpy(channels).mean(1)
    if count != len(wave):
        wave = torch.fft.irfft(torch.fft.rfft(wave, norm="forward"), count, norm="forward")
    return wave


def sound_reader(model_name: str) -> Callable[[Path], Any]:
    """Gives a file's keywords for the model."""
    with loading(model_name):
        extractor = transformers.AutoFeatureExtractor.from_pretrained(model_name)
        rate = extractor.sampling_rate
    return lambda path: dict(
        extractor(read_sound(path, rate).numpy(), sampling_rate=rate, return_tensors="pt")
    )


def in_dtype(inputs: Any, dtype: torch.dtype) -> dict[str, Any]:
    return {
        name: x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x
        for name, x in inputs.items()
    }
