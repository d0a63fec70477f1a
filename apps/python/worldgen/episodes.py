"""Episodes of a real environment, one to a .npz file."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldgen import _native
from worldgen._arguments import PathLike, path_of
from worldgen.media import half_of_memory

VERSION = 1


@dataclass(frozen=True)
class Episode:
    """N steps. Action t leads from observation t to observation t + 1, and earns reward t.

    Raises ValueError if the arrays do not fit together.
    """

    observations: NDArray[Any]
    """[N + 1, H, W, C], of uint8 or of floats in [-1, 1]."""
    actions: NDArray[Any]
    """Ids [N], or vectors [N, dim]."""
    rewards: NDArray[np.float32] | None = None
    terminated: NDArray[np.bool_] | None = None
    """[N], of which only the last may be true."""
    truncated: NDArray[np.bool_] | None = None
    action_count: int | None = None
    """Of the environment, which the episode need not have used up."""
    action_low: NDArray[np.float32] | None = None
    action_high: NDArray[np.float32] | None = None

    def __post_init__(self) -> None:
        frames, actions, steps = self.observations, self.actions, len(self.actions)
        if (
            frames.ndim != 4
            or frames.size == 0
            or (frames.dtype != np.uint8 and frames.dtype.kind != "f")
        ):
            raise ValueError(
                f"its observations are {frames.dtype} {list(frames.shape)}; expected pictures, as "
                "uint8 [steps + 1, H, W, C]"
            )
        if len(frames) != steps + 1:
            raise ValueError(
                f"it has {len(frames)} observations for {steps} actions; expected one more than "
                "the actions, starting with that of the reset"
            )
        if actions.ndim > 2 or not np.isfinite(actions).all():
            raise ValueError("its actions must be ids, [steps], or finite vectors, [steps, dim]")
        if actions.ndim == 1 and ((actions < 0) | (actions >= (self.action_count or 2**16))).any():
            raise ValueError(f"its action ids must be 0 to {(self.action_count or 2**16) - 1}")
        for name in ("rewards", "terminated", "truncated"):
            values = getattr(self, name)
            if values is not None and (values.shape != (steps,) or not np.isfinite(values).all()):
                raise ValueError(
                    f"its {name} must be one finite number for each of {steps} actions"
                )
        for name in ("action_low", "action_high"):
            if getattr(self, name) is not None and getattr(self, name).shape != actions.shape[1:]:
                raise ValueError(f"its {name} must have the shape of one action")
        if any(ends is not None and ends[:-1].any() for ends in (self.terminated, self.truncated)):
            raise ValueError(
                "it goes on after it has ended; save each episode in a file of its own"
            )

    @property
    def frame_actions(self) -> NDArray[Any]:
        """The action that led to each observation, as prompts take them. The first has zeros."""
        return np.concatenate(
            (np.zeros((1, *self.actions.shape[1:]), self.actions.dtype), self.actions)
        )

    def save(self, path: PathLike) -> None:
        """An earlier file is replaced only once the new one is complete."""
        target = path_of(path, "an episode")
        arrays = {f.name: getattr(self, f.name) for f in fields(self)}
        staging = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            with staging.open("wb") as file:
                np.savez_compressed(
                    file, version=VERSION, **{k: v for k, v in arrays.items() if v is not None}
                )
                file.flush()
                os.fsync(file.fileno())
            staging.replace(target)
        finally:
            staging.unlink(missing_ok=True)


def stored_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """By our names. Others, which may be pickled, stay unread."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > half_of_memory():
            raise ValueError("it would take more than half of this machine's memory")
    with np.load(path) as file:
        version = _native.episode_array(file.files, "version")
        if version and file[version].item() > VERSION:
            raise ValueError("it is from a later worldgen; upgrade to read it")
        found = {f.name: _native.episode_array(file.files, f.name) for f in fields(Episode)}
        for needed in ("observations", "actions"):
            if not found[needed]:
                raise ValueError(f"it has no array named {needed}, only {', '.join(file.files)}")
        return {ours: file[theirs] for ours, theirs in found.items() if theirs}


def tidied(arrays: dict[str, Any]) -> Episode:
    """Whole numbers are ids, and floats are vectors."""
    if odd := [name for name, array in arrays.items() if array.dtype.kind not in "fiub"]:
        raise ValueError(f"its {odd[0]} are not numbers")
    frames, actions = arrays["observations"], np.atleast_1d(arrays["actions"])
    width = int(np.prod(actions.shape[1:]))
    is_id = actions.dtype.kind != "f" and width == 1
    arrays["observations"] = frames[..., None] if frames.ndim == 3 else frames
    arrays["actions"] = (
        actions.reshape(-1).astype(np.int64)
        if is_id
        else actions.reshape(-1, width).astype(np.float32)
    )
    for name in ("terminated", "truncated"):
        if name in arrays and arrays[name].size == 1:  # one flag, for how the episode ended
            arrays[name] = (np.arange(len(actions)) == len(actions) - 1) * arrays[name].item()
    for name in ("rewards", "action_low", "action_high", "terminated", "truncated"):
        if name in arrays:
            kind = bool if name in ("terminated", "truncated") else np.float32
            arrays[name] = arrays[name].reshape(-1).astype(kind)
    if "action_count" in arrays:
        arrays["action_count"] = int(arrays["action_count"].item())
    return Episode(**arrays)


def read_episode(path: Path) -> Episode:
    try:
        return tidied(stored_arrays(path))
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path}: is not a whole .npz file") from error
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from error
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error


def episode_files(path: PathLike) -> list[Path]:
    """The .npz file itself, or those of a folder. For any other path there are none."""
    place = path_of(path, "episodes")
    files = (
        sorted(f for f in place.iterdir() if not f.name.startswith("."))
        if place.is_dir()
        else [place]
    )
    return [file for file in files if file.suffix.lower() == ".npz"]


def read_episodes(path: PathLike) -> Iterator[Episode]:
    """Reads a .npz file, or those of a folder one at a time, in the order of their names."""
    files = episode_files(path)
    if not files:
        raise ValueError(f"{path}: is neither a .npz file nor a folder that holds any")
    return map(read_episode, files)
