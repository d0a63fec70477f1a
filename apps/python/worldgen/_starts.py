"""The recorded frames that an environment's episodes start from."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldgen._arguments import Frames, array_of, prompt_actions_of, whole_number
from worldgen.engine import Engine
from worldgen.episodes import Episode, episode_files, read_episodes
from worldgen.media import read_frames


@dataclass(frozen=True)
class Start:
    frames: NDArray[np.uint8]  # at the model's size
    actions: Any = None  # as World.prompt takes them


def fitted(engine: Engine, frames: Frames) -> NDArray[np.uint8]:
    return read_frames(
        frames, engine.frame_shape, fit="crop" if engine.needs_picture else "stretch"
    )


def recordings(engine: Engine, source: Any, whole: bool) -> Iterator[Start]:
    if isinstance(source, Episode):
        # The observation that ends an episode starts none.
        end = max(len(source.actions), 1) if whole else 1
        yield Start(fitted(engine, source.observations[:end]), source.frame_actions[:end])
    elif isinstance(source, tuple) and len(source) == 2:
        yield Start(fitted(engine, source[0]), source[1])
    elif isinstance(source, list):
        for each in source:
            yield from recordings(engine, each, whole)
    elif isinstance(source, str | os.PathLike):
        parts = read_episodes(source) if episode_files(source) else [(source, None)]
        for part in parts:
            yield from recordings(engine, part, whole)
    else:
        array = array_of(source)
        for clip in [array] if array.ndim == 3 or (whole and array.ndim == 4) else array:
            yield Start(fitted(engine, clip))


class Starts:
    """See WorldEnv for the arguments."""

    def __init__(self, engine: Engine, source: Any, context: int | None) -> None:
        self.context = None if context is None else whole_number(context, "context", 1, 2**31)
        found = list(recordings(engine, source, whole=context is not None))
        self.recordings = [r for r in found if len(r.frames) >= (context or 1)]
        if not self.recordings:
            raise ValueError(f"starts has no recording of {context or 1} frames or more")
        for each in self.recordings:
            engine._native.check_actions(prompt_actions_of(each.actions))
        for each in self.recordings if context else ():
            is_listed = not isinstance(each.actions, str | os.PathLike)
            if each.actions is not None and not (
                is_listed and len(each.actions) == len(each.frames)
            ):
                raise ValueError("with a context, a recording needs a list of one action a frame")
        places = [len(r.frames) - context + 1 if context else 1 for r in self.recordings]
        self.ends = np.cumsum(places)

    def draw(self, random: np.random.Generator) -> Start:
        place = int(random.integers(self.ends[-1]))
        index = int(np.searchsorted(self.ends, place, side="right"))
        whole = self.recordings[index]
        if self.context is None:
            return whole
        first = int(self.ends[index]) - 1 - place
        part = slice(first, first + self.context)
        return Start(whole.frames[part], None if whole.actions is None else whole.actions[part])
