"""Turns what callers pass into what the native module takes. Anything else is a ValueError."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

PathLike = str | os.PathLike[str]
# An id, a name, keys and mouse as text or as a dict, or a vector. It may be an array or a tensor.
Action = Any
# A file or a folder; or uint8, or floats in [-1, 1], as [frames, H, W, C] or [H, W, C].
Frames = Any
Seeds = int | Iterable[int] | None

SEED_LIMIT = 2**64
MOST_WORLDS = 65_536
DLPACK_CPU = 1


def path_of(value: PathLike, role: str) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in str(value):
        raise ValueError(f"{role} must be a path, not {value!r:.60}")
    return Path(value).expanduser()


def whole_number(value: Any, role: str, least: int, limit: int) -> int:
    number = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(number, bool) or not isinstance(number, int):
        raise ValueError(f"{role} must be a whole number, not {value!r:.60}")
    if not least <= number < limit:
        raise ValueError(f"{role} is {number}; it must be {least} to {limit - 1}")
    return number


def seed_of(value: Any) -> int:
    return whole_number(value, "a seed", 0, SEED_LIMIT)


def seeds_of(seed: Seeds, count: int) -> list[int]:
    """None for no seeds, a seed for each, or the first of consecutive ones."""
    if seed is None:
        return []
    if not isinstance(seed, Iterable) or getattr(seed, "ndim", 1) == 0:
        first = seed_of(seed)
        return [(first + i) % SEED_LIMIT for i in range(count)]
    seeds = [seed_of(each) for each in seed]
    if len(seeds) != count:
        raise ValueError(f"there are {len(seeds)} seeds for {count} worlds")
    return seeds


def text_of(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"a text must be a str, not {value!r:.60}")
    return value.encode().decode()  # which refuses lone surrogates


def option_text(name: str, value: Any) -> str:
    if name == "text":
        return text_of(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, range | slice) and value.step in (None, 1):
        value = value.start, value.stop
    if isinstance(value, list | tuple):
        parts = ["" if part is None else option_text(name, part) for part in value]
        return ("x" if name == "size" else ":").join(parts)
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def options_of(keywords: Mapping[str, Any]) -> dict[str, bytes]:
    """As the command line would give them. None means not given."""
    return {
        name.replace("_", "-"): os.fsencode(option_text(name, value))
        for name, value in keywords.items()
        if value is not None
    }


def prompt_actions_of(actions: Any) -> Any:
    """A script or a file's name becomes bytes, which are empty for no actions."""
    is_text = actions is None or isinstance(actions, str | os.PathLike)
    return os.fsencode(actions or "") if is_text else actions


def array_of(frames: Frames) -> NDArray[Any]:
    """Contiguous uint8 or float32 on the host."""
    if hasattr(frames, "detach"):  # a tensor, perhaps on a GPU or in bf16
        frames = frames.detach().cpu()
        frames = frames.float() if frames.is_floating_point() else frames
    elif getattr(frames, "mode", "RGB") not in ("RGB", "RGBA", "L", "r", "r+", "c", "w+"):
        frames = frames.convert("RGBA")  # Pillow would give a palette's indices
    is_dlpack = hasattr(frames, "__dlpack__") and not hasattr(frames, "__array__")
    if is_dlpack and frames.__dlpack_device__()[0] != DLPACK_CPU:
        raise ValueError("these frames are on a GPU; pass them through torch.from_dlpack first")
    array = np.from_dlpack(frames) if is_dlpack else np.asarray(frames)
    if array.dtype != np.uint8 and array.dtype.kind != "f":
        raise ValueError(f"frames must be uint8, or floats in [-1, 1], not {array.dtype}")
    array = array[..., None] if array.ndim == 2 else array
    return np.ascontiguousarray(array, np.uint8 if array.dtype == np.uint8 else np.float32)


def source_of(frames: Frames) -> Path | NDArray[Any]:
    return path_of(frames, "a file") if isinstance(frames, str | os.PathLike) else array_of(frames)
