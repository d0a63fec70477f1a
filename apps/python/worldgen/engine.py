"""A model on a device."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldgen import _native
from worldgen._arguments import PathLike, Seeds, options_of, path_of, seeds_of
from worldgen.world import World

WORLD_OPTIONS = ("seed", "text", "steps", "cfg", "commit", "pilot", "temperature")


class Outcomes(NamedTuple):
    """What a reward head says about each step of each candidate, [candidates, horizon]."""

    rewards: NDArray[np.float32]
    end_probabilities: NDArray[np.float32]


def native_of(world: World) -> _native.World:
    if not isinstance(world, World):
        raise ValueError(f"expected a World, found {world!r:.60}")
    return world._native


class Engine:
    """Loads a model, from a config file, a model's folder or a name such as "pong".

    The keywords are the program's options: `weights`, `weights_key`, `model_dir` (one or a list),
    `size`, `decoder`, `window`, `device`, `threads`, `dtype` and `attention`. Those of `world` are
    taken too, as defaults for this engine's worlds.

    Wrong input raises ValueError and changes no world, and the program's warnings are Python
    warnings. Steps release the GIL. An engine and its worlds serve one thread at a time, and raise
    RuntimeError for a second.
    """

    frame_shape: tuple[int, int, int]
    """H, W and C."""
    frames_per_step: int
    """In Wan and Matrix-Game, a world's first step makes fewer."""
    fps: float
    device: str
    """Such as "cpu" or "cuda:0"."""
    description: str
    """The device and its number format, and why it is not a GPU."""
    action_count: int
    """Ids start at 0. It is 1 if the model takes keys, a vector or a text."""
    action_names: list[str]
    """By id, as far as the config names them."""
    action_low: list[float]
    """Of each number of an action that is a vector; otherwise empty."""
    action_high: list[float]
    default_action: str
    """The config's idle action, or else the first of its default script."""
    keys: list[str]
    """The names of the keys that mean something to the model, if it takes a keyboard."""
    takes_mouse: bool
    takes_text: bool
    needs_picture: bool
    """Whether a world needs a prompt before its first step."""
    has_reward_head: bool

    def __init__(self, config: PathLike = "pong", **options: Any) -> None:
        self._defaults = options_of({name: options.pop(name, None) for name in WORLD_OPTIONS})
        self._config = config
        self._native = _native.Engine(path_of(config, "a config"), options_of(options))
        self._native.check_world_options(self._defaults)
        vars(self).update(self._native.describe())

    def __repr__(self) -> str:
        return f"<worldgen.Engine of {self._config}, {self.description}>"

    def __deepcopy__(self, _memo: object) -> "Engine":
        """Gymnasium copies an environment's keywords, and an engine among them is to be shared."""
        return self

    def world(self, seed: int | None = None, **options: Any) -> World:
        """A new world. It also takes `text`, `steps`, `cfg`, `commit`, `pilot`, `temperature`."""
        chosen = self._defaults | options_of({"seed": seed, **options})
        return World(self, self._native.world(chosen, None))

    def restore(self, path: PathLike, **options: Any) -> World:
        """Reads what `World.save` or --save-state wrote.

        The keywords of `world`, given here or to the engine, beat the saved settings.
        """
        chosen = self._defaults | options_of(options)
        return World(self, self._native.world(chosen, path_of(path, "a state")))

    def step(
        self,
        worlds: Iterable[World],
        actions: Any = None,
        *,
        floats: bool = False,
        on_device: bool = False,
        last_frame: bool = False,
    ) -> Any:
        """Steps worlds as one batch, and returns a new uint8 array, [worlds, frames, H, W, C].

        Each world gets the frames that it would get alone. `actions` is a list, an array or a
        tensor, with an action for each world; see `World.step`.

        With `floats` the frames are float32, nominally in [-1, 1]. With `on_device` they stay on
        the engine's device, as an object for `torch.from_dlpack`. They are complete, so any stream
        may read them. With `last_frame` the shape is [worlds, H, W, C].
        """
        if not isinstance(worlds, Iterable):
            raise ValueError(f"expected a list of worlds, found {worlds!r:.60}")
        natives = [native_of(world) for world in worlds]
        if actions is None:
            actions = [None if world.has_pilot() else self.default_action for world in natives]
        return self._native.step(natives, actions, bool(floats), bool(on_device), bool(last_frame))

    def rollout(
        self,
        world: World,
        actions: Any,
        *,
        seed: Seeds = None,
        floats: bool = False,
        on_device: bool = False,
    ) -> Any:
        """Tries each row of actions on a fork of `world`, which stays as it is.

        `actions` is [candidates, horizon], and a row may be a script such as "up*3,stay". The
        result is [candidates, frames, H, W, C]. See `World.fork` for `seed`, and `step` for the
        other keywords. Ctrl-C ends it between steps.
        """
        return self._roll_out(world, actions, seed, True, bool(floats), bool(on_device))[0]

    def outcomes(self, world: World, actions: Any, *, seed: Seeds = None) -> Outcomes:
        """Like `rollout`, but returns what the model's reward head says, and keeps no frames."""
        if not self.has_reward_head:
            raise ValueError("this model has no reward head; score the frames of rollout() instead")
        return self._roll_out(world, actions, seed, False, False, False)[1]

    def _roll_out(
        self, world: World, actions: Any, seed: Seeds, frames: bool, floats: bool, on_device: bool
    ) -> tuple[Any, Outcomes]:
        rows = actions.tolist() if hasattr(actions, "tolist") else actions
        if isinstance(rows, str) or not isinstance(rows, Sequence):
            raise ValueError(f"expected [candidates, horizon] actions, found {actions!r:.60}")
        video, *outcomes = self._native.rollout(
            native_of(world), list(rows), seeds_of(seed, len(rows)), frames, floats, on_device
        )
        return video, Outcomes(*(np.array(x, np.float32).reshape(len(rows), -1) for x in outcomes))
