"""Reads the actions of a recording, with worldgen's own reader."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldgen_train.package import worldgen_module

SUFFIXES = (".npy", ".csv", ".tsv", ".txt", ".json", ".jsonl", ".pt")
MOST_ACTIONS = 65_536
# The reader's limits.
MOST_TEXT_BYTES = 16 << 20
HEADER_LINES = 50


def load_array(path: Path) -> NDArray[Any]:
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path}: not a whole .npy file of numbers") from error
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub":
        raise ValueError(f"{path}: not a .npy file of numbers")
    return array


def read_text(path: Path) -> str:
    return worldgen_module("_native").read_text(path)


def json_entries(text: str) -> Iterator[tuple[str, str]]:
    """Each entry's place and text."""
    return ((f"entry {n}", entry) for n, entry in worldgen_module("_native").list_entries(text))


def text_entries(text: str) -> Iterator[tuple[str, str]]:
    """Likewise, of a table's `action` column, or else of the words of a script."""
    lines = "\n".join(text.splitlines())
    return ((f"line {n}", entry) for n, entry in worldgen_module("_native").list_entries(lines))


def parse_entry(entry: str, ids: dict[str, int]) -> tuple[int, int]:
    """`up*3` -> the id and the repeats."""
    word, star, repeats = entry.lower().partition("*")
    script = f'["{ids.get(word.strip(), word)}", "0{star}{repeats}"]'
    values, ends = worldgen_module("_native").read_actions(script, [], None, 0)
    return int(values[0]), ends[-1] - 1


def read_actions(
    path: Path, shape: tuple[int, ...], names: Sequence[str], dim: int = 0
) -> NDArray[Any]:
    """An id for each frame, or a vector of `dim`. `shape` is [frames] or [clips, frames]."""
    wanted = (*shape, dim) if dim else shape
    if path.suffix.lower() != ".npy":
        options = {"count": len(names) or None, "dim": dim, "frames": int(np.prod(shape))}
        return worldgen_module().read_actions(path, names, **options).reshape(wanted)
    array = load_array(path)  # which, unlike a rollout's, may have a row for each clip
    if array.shape not in (wanted, *((shape, (*shape, 1)) if dim < 2 else ())):
        hint = "; for vectors, give --set action_dim=N" if array.shape[:-1] == shape else ""
        raise ValueError(
            f"{path}: has the shape {list(array.shape)}, but the frames need {list(wanted)}{hint}"
        )
    if dim and not np.isfinite(array).all():
        raise ValueError(f"{path}: actions must be finite")
    if not dim and not np.isin(array, np.arange(MOST_ACTIONS)).all():
        raise ValueError(f"{path}: actions must be whole numbers from 0 to {MOST_ACTIONS - 1}")
    return np.array(array, np.float32 if dim else np.int64).reshape(wanted)
