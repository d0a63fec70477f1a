"""Writes files so that an interruption leaves the earlier one whole."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

PICTURE_SIDE = 256  # what small frames are enlarged to


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a hidden name to write to, which becomes `path` if all goes well."""
    staging = path.with_name(f".{path.stem}.tmp{path.suffix}")
    try:
        yield staging
        with staging.open("rb") as file:
            os.fsync(file.fileno())
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)


def write_gif(
    path: Path,
    clips: Sequence[NDArray[Any]],
    fps: float,
    titles: Sequence[str] = (),
    side: int = PICTURE_SIDE,
) -> None:
    """Clips [F, H, W, C] in [-1, 1], side by side. Without three channels, the first is shown."""
    from PIL import Image, ImageDraw

    count, height, width, channels = clips[0].shape
    scale, gap, top = max(1, side // width), 4, 16 if titles else 0
    pitch = scale * width + gap
    pictures = []
    for index in range(count):
        picture = Image.new("RGB", (len(clips) * pitch - gap, top + scale * height))
        for place, clip in enumerate(clips):
            pixels = np.rint((clip[index].clip(-1, 1) + 1) * 127.5).astype(np.uint8)
            tile = Image.fromarray(pixels[..., :3] if channels >= 3 else pixels[..., 0])
            size = (scale * width, scale * height)
            picture.paste(tile.resize(size, Image.Resampling.NEAREST), (place * pitch, top))
        for place, title in enumerate(titles):
            ImageDraw.Draw(picture).text((place * pitch + 4, 2), title, fill="white")
        pictures.append(picture.quantize(64, Image.Quantize.MAXCOVERAGE, kmeans=1))
    with replacing(path) as staging:
        pictures[0].save(
            staging, "GIF", save_all=True, append_images=pictures[1:], duration=1000 / fps, loop=0
        )
