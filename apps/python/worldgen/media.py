"""The program's readers of frames and actions, and its video writer. They need no model."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldgen import _native
from worldgen._arguments import (
    Frames,
    PathLike,
    array_of,
    options_of,
    path_of,
    source_of,
    whole_number,
)

MOST_STEPS = 100_000_000  # of an array of actions
LARGEST_SAMPLE = 32  # generated frames overshoot [-1, 1] a little


def half_of_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


def read_frames(
    source: Frames,
    shape: tuple[int, int, int] | None = None,
    *,
    fit: str | None = None,
    prompt_range: str | range | slice | tuple[int, int] | None = None,
    prompt_fps: float | None = None,
) -> NDArray[np.uint8]:
    """Reads anything that can be a prompt, as uint8 [frames, H, W, C].

    `shape` is H, W and C, such as `Engine.frame_shape`. Without it the frames are RGB, at the first
    one's size. See `World.prompt` for the rest. Frames that would fill the memory are refused.
    """
    if shape is not None and np.shape(shape) != (3,):
        raise ValueError(f"a shape is (H, W, C), not {shape!r:.60}")
    if prompt_fps is not None and isinstance(prompt_fps, str):
        raise ValueError(f"prompt_fps must be a number here, not {prompt_fps!r:.60}")
    height, width, channels = (
        (0, 0, 3) if shape is None else (whole_number(x, "a frame's size", 1, 2**14) for x in shape)
    )
    options = options_of({"fit": fit, "prompt_range": prompt_range, "prompt_fps": prompt_fps})
    most_bytes = half_of_memory() * 3 // 4  # joining them makes a second copy
    return np.concatenate(
        _native.read_frames(source_of(source), height, width, channels, options, most_bytes)
    )


def save_video(
    path: PathLike,
    frames: Frames,
    fps: float = 30,
    *,
    crf: int | None = None,
    scale: int | None = None,
) -> None:
    """Writes frames as the program's --output does, in the format of the path's extension.

    `frames` is [frames, H, W, C], of uint8 or of floats in [-1, 1], or a list of frames or of
    steps' frames. By default small frames are enlarged to about 512 pixels. An earlier file is
    replaced only once the new one is complete.
    """
    if isinstance(frames, list | tuple) and frames:
        parts = [array_of(part) for part in frames]
        if len({part.dtype for part in parts}) > 1:
            raise ValueError("the frames mix uint8 with floats")
        frames = np.concatenate([part[None] if part.ndim == 3 else part for part in parts])
    video = array_of(frames)
    video = video[None] if video.ndim == 3 else video
    if video.ndim != 4 or video.size == 0:
        raise ValueError(
            f"the frames have the shape {list(video.shape)}; expected [frames, H, W, C]"
        )
    if video.shape[-1] > 4 and path_of(path, "a video").suffix.lower() != ".npy":
        raise ValueError(f"the frames have the shape {list(video.shape)}; expected channels last")
    if video.dtype != np.uint8 and not max(-video.min(), video.max()) <= LARGEST_SAMPLE:
        raise ValueError("floats must be in [-1, 1], and values up to 255 must be uint8")
    options = options_of({"fps": fps, "crf": crf, "scale": scale})
    _native.save_video(path_of(path, "a video"), video, options)


def read_actions(
    source: PathLike,
    names: Sequence[str] = (),
    *,
    count: int | None = None,
    dim: int = 0,
    frames: int | None = None,
) -> NDArray[Any]:
    """Reads a file or a script as the program's --actions does, and returns ids, int64 [steps].

    `names` are those of the ids from 0, and `count` is how many ids there are, if that is known.
    With `dim`, an action is a vector of that many numbers, and the result is float32 [steps, dim].
    With `frames`, any other number of actions is refused.
    """
    is_list = isinstance(names, Iterable) and not isinstance(names, str)
    if not is_list or not all(isinstance(name, str) for name in names):
        raise ValueError(f"names must be a list of words, not {names!r:.60}")
    values, ends = _native.read_actions(
        source if isinstance(source, str) else path_of(source, "a file of actions"),
        list(names),
        None if count is None else whole_number(count, "count", 1, 2**16 + 1),
        whole_number(dim, "dim", 0, 257),
    )
    if frames is not None and ends[-1] != frames:
        raise ValueError(f"{source}: has {ends[-1]} actions, but there are {frames} frames")
    if ends[-1] * max(dim, 1) > MOST_STEPS:
        raise ValueError(f"{source}: has {ends[-1]} actions, which are too many for an array")
    runs = np.array(values, np.float32).reshape(-1, dim) if dim else np.array(values, np.int64)
    return np.repeat(runs, np.diff(ends, prepend=0), axis=0)
