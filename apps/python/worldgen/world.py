"""One rollout in progress."""

from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from worldgen import _native
from worldgen._arguments import (
    MOST_WORLDS,
    Action,
    Frames,
    PathLike,
    Seeds,
    options_of,
    path_of,
    prompt_actions_of,
    seed_of,
    seeds_of,
    source_of,
    text_of,
    whole_number,
)

if TYPE_CHECKING:
    from worldgen.engine import Engine


class World:
    """A KV cache, a seed and sampling settings. `Engine.world` and `Engine.restore` make one.

    It keeps its engine alive. Wrong input raises ValueError, and leaves the world as it was.
    """

    __slots__ = ("__weakref__", "_native", "engine")

    def __init__(self, engine: "Engine", native: _native.World) -> None:
        self.engine, self._native = engine, native

    def __repr__(self) -> str:
        return f"<worldgen.World with seed {self.seed}, after {self.steps} steps>"

    def __copy__(self) -> "World":
        return self.fork()

    def __deepcopy__(self, _memo: object) -> "World":
        return self.fork()

    def step(self, action: Action = None, *, floats: bool = False, on_device: bool = False) -> Any:
        """Generates one step, and returns its frames as a new uint8 array, [frames, H, W, C].

        The action is an id, a name such as "up", keys and mouse such as "W+mouse(12,0)" or
        {"buttons": ["W"], "mouse": [12, 0]}, or a vector. Matrix-Game also takes a list, with one
        for each frame. Without an action the world's pilot chooses, or else it is the engine's
        `default_action`. See `Engine.step` for `floats` and `on_device`.
        """
        if action is None and not self._native.has_pilot():
            action = self.engine.default_action
        return self.engine._native.step(
            self._native, [action], bool(floats), bool(on_device), False
        )

    @overload
    def fork(self, count: None = None, seed: int | None = None) -> "World": ...
    @overload
    def fork(self, count: int, seed: Seeds = None) -> list["World"]: ...
    def fork(self, count: int | None = None, seed: Seeds = None) -> "World | list[World]":
        """Copies the world on its device: `count` times into a list, or else once.

        Forks draw the parent's noise, so that only their actions tell them apart. With `seed`,
        fork i draws that of seed + i, or of the list's entry i.
        """
        number = 1 if count is None else whole_number(count, "count", 0, MOST_WORLDS + 1)
        natives = self._native.forks(number, seeds_of(seed, number))
        forks = [World(self.engine, native) for native in natives]
        return forks[0] if count is None else forks

    def prompt(
        self,
        frames: Frames,
        actions: Any = None,
        *,
        fit: str | None = None,
        prompt_range: str | range | slice | tuple[int, int] | None = None,
        prompt_fps: float | str | None = None,
    ) -> None:
        """Appends real frames to the world's past. Matrix-Game starts afresh from the last of them.

        `frames` is a picture, a video, a folder or a .npy file. Or it is an array or a tensor,
        [frames, H, W, C] or [H, W, C], of uint8 or of floats in [-1, 1]. `actions` are those that
        led to the frames: a list, a script such as "up*3,stay", or a file. The keywords are the
        program's options of those names.
        """
        options = {"fit": fit, "prompt_range": prompt_range, "prompt_fps": prompt_fps}
        self._native.prompt(source_of(frames), prompt_actions_of(actions), options_of(options))

    def set_text(self, text: str) -> None:
        """Changes the text that a Wan model follows, from the next step on."""
        self._native.set_text(text_of(text))

    def reseed(self, seed: int) -> None:
        """Later steps draw their noise from this seed."""
        self._native.set_seed(seed_of(seed))

    def reset(self, seed: int | None = None) -> None:
        """Forgets the past, but keeps a text or a Matrix-Game picture. It allocates nothing."""
        if seed is not None:
            self.reseed(seed)
        self._native.reset()

    def save(self, path: PathLike) -> None:
        """Writes the state that `Engine.restore` and the program's --resume read.

        An earlier file is replaced only once the new one is complete.
        """
        self._native.save(path_of(path, "a state"))

    @property
    def seed(self) -> int:
        """Of the noise."""
        return self._native.seed()

    @property
    def steps(self) -> int:
        """How many it has generated, without prompts."""
        return self._native.steps()

    @property
    def reward(self) -> float:
        """Of the last step, by the model's reward head. Without one it is 0."""
        return self._native.outcome()[0]

    @property
    def end_probability(self) -> float:
        """That the last step ended the episode, by the model's reward head."""
        return self._native.outcome()[1]

    @property
    def terminated(self) -> bool:
        """Whether that is over a half."""
        return self.end_probability > 0.5

    @property
    def pilot_action(self) -> int | None:
        """What the pilot chose for the last step, if it did."""
        return self._native.choice()

    @property
    def leftover_frames(self) -> NDArray[np.uint8]:
        """Until the next step: frames in a restored state that the program had not written yet."""
        return self._native.leftover_frames()
