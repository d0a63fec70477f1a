"""Training clips from recordings: frames.npy with actions.npy, or videos with action files."""

import os
import warnings
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from worldgen_train.action_files import SUFFIXES, load_array, read_actions
from worldgen_train.package import worldgen_module
from worldgen_train.sources import Clips
from worldgen_train.spec import Spec

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".gif", ".y4m")


@dataclass(frozen=True)
class Recording:
    frames: Tensor  # [F, C, H, W] bytes, at the model's size
    actions: Tensor  # [F] ids, or [F, dim] vectors


def read_frames(source: Path | NDArray[Any], spec: Spec) -> Tensor:
    shape = spec.height, spec.width, spec.in_channels
    frames = worldgen_module().read_frames(source, shape, fit="stretch")
    return torch.from_numpy(frames).permute(0, 3, 1, 2).contiguous()


def fitted(path: Path, frames: NDArray[Any], spec: Spec) -> Tensor:
    """[F, H, W, C], as bytes or in [-1, 1] -> bytes, stretched as worldgen stretches a prompt."""
    # worldgen's own arrays overshoot a little; bytes stored as floats are far outside.
    if frames.dtype != np.uint8 and not max(-float(frames.min()), float(frames.max())) <= 2:
        raise ValueError(f"{path}: floats must be in [-1, 1]; store 0 to 255 as uint8")
    try:
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            pixels = read_frames(frames, spec)
    except ValueError as error:
        raise ValueError(str(error).replace("the array", str(path), 1)) from error
    for warning in heard:
        warnings.warn(str(warning.message).replace("the array", str(path), 1), stacklevel=2)
    return pixels


def check_memory(path: Path, frames: int, spec: Spec) -> None:
    needed = frames * spec.in_channels * spec.height * spec.width
    if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2:
        raise ValueError(
            f"{path}: the footage comes to over {needed / 1e9:.1f} GB at the model's size, which "
            "is more than half of this machine's memory; use less of it, or smaller frames"
        )


def read_array(path: Path, actions: Path, spec: Spec, names: Sequence[str]) -> Iterator[Recording]:
    array = load_array(path)
    is_picture = array.dtype == np.uint8 or array.dtype.kind == "f"
    if array.ndim not in (4, 5) or array.shape[-1] != spec.in_channels or not is_picture:
        raise ValueError(
            f"{path}: holds {array.dtype} {list(array.shape)}; expected uint8 or floats, as "
            f"[frames, H, W, {spec.in_channels}] or [clips, frames, H, W, {spec.in_channels}]"
        )
    if array.size == 0:
        raise ValueError(f"{path}: has no frames")
    check_memory(path, int(np.prod(array.shape[:-3])), spec)
    ids = torch.from_numpy(read_actions(actions, array.shape[:-3], names, spec.action_dim))
    frames = fitted(path, array.reshape(-1, *array.shape[-3:]), spec)
    yield from map(Recording, frames.split(array.shape[-4]), ids if array.ndim == 5 else [ids])


def read_video(path: Path, spec: Spec, frames_before: int) -> Tensor:
    frames = read_frames(path, spec)
    check_memory(path, frames_before + len(frames), spec)
    return frames


def action_file(files: Sequence[Path], stem: str, of: Path) -> Path:
    found = [f for f in files if f.stem.lower() == stem.lower() and f.suffix.lower() in SUFFIXES]
    if len(found) > 1:  # a .pt beside another action file holds something else, such as latents
        found = [f for f in found if f.suffix.lower() != ".pt"]
    if len(found) > 1:
        raise ValueError(f"{of}: both {found[0].name} and {found[1].name} could be its actions")
    if not found:
        raise ValueError(f"{of}: has no action file; add {stem} with {' or '.join(SUFFIXES)}")
    return found[0]


def visible_files(folder: Path) -> list[Path]:
    return sorted(f for f in folder.iterdir() if f.is_file() and not f.name.startswith("."))


def footage_files(folder: Path) -> list[Path]:
    files = visible_files(folder)
    arrays = [f for f in files if f.name.lower() == "frames.npy"]
    return arrays + [f for f in files if f.suffix.lower() in VIDEO_SUFFIXES]


def read_recordings(path: Path, spec: Spec, names: Sequence[str]) -> list[Recording]:
    """`path` is a folder, or one array or video whose actions lie beside it."""
    files = visible_files(path if path.is_dir() else path.parent)
    chosen = footage_files(path) if path.is_dir() else [path]
    if not chosen:
        raise ValueError(
            f"{path}: has neither frames.npy nor videos ({' '.join(VIDEO_SUFFIXES)}), "
            "nor .npz episodes"
        )
    # A missing file is reported before anything is decoded.
    stems = ["actions" if file.suffix.lower() == ".npy" else file.stem for file in chosen]
    pairs = [(f, action_file(files, stem, f)) for f, stem in zip(chosen, stems, strict=True)]
    recordings: list[Recording] = []
    for file, actions in pairs:
        if file.suffix.lower() == ".npy":
            recordings += read_array(file, actions, spec, names)
        else:
            frames = read_video(file, spec, sum(len(r.frames) for r in recordings))
            ids = read_actions(actions, (len(frames),), names, spec.action_dim)
            recordings.append(Recording(frames, torch.from_numpy(ids)))
    return recordings


class Footage:
    """Stays in host memory. A clip never spans two recordings."""

    fact_count = 0

    def __init__(self, recordings: list[Recording], batch: int, frames: int, device: str) -> None:
        self.batch, self.length, self.device = batch, frames, device
        self.recordings = [r for r in recordings if len(r.frames) >= frames]
        self.too_short = len(recordings) - len(self.recordings)
        if not self.recordings:
            longest = max(len(r.frames) for r in recordings)
            raise ValueError(
                f"a clip has {frames} frames, but the longest recording has {longest}; "
                "lower --clip-frames, or a pilot's frames and horizon"
            )
        actions = torch.cat([r.actions for r in recordings])
        self.action_count = 1 if actions.ndim == 2 else 1 + int(actions.max())
        self.checksum = zlib.crc32(actions.numpy().tobytes())
        self.starts = torch.tensor([len(r.frames) - frames + 1 for r in self.recordings])

    def bounds(self) -> Tensor:
        """[2, dim]: the least and the greatest of each number of the vectors."""
        return torch.stack(torch.cat([r.actions for r in self.recordings]).aminmax(dim=0))

    def played(self) -> tuple[int, ...]:
        return tuple(torch.cat([r.actions for r in self.recordings]).unique().tolist())

    def sample(self) -> Clips:
        frames, actions = [], []
        for index in torch.multinomial(self.starts.double(), self.batch, replacement=True):
            first = int(torch.randint(int(self.starts[index]), ()))
            frames.append(self.recordings[index].frames[first : first + self.length])
            actions.append(self.recordings[index].actions[first : first + self.length])
        pixels = torch.stack(frames).to(self.device)
        return Clips(pixels / 127.5 - 1, torch.stack(actions).to(self.device))
