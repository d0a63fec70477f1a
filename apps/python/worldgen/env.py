"""A world model as a Gymnasium environment. Importing worldgen registers worldgen/World-v0."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from worldgen._arguments import MOST_WORLDS, PathLike, seeds_of, whole_number
from worldgen._simulator import Mask, Simulator
from worldgen.engine import Engine

Info = dict[str, Any]


def checked_mode(render_mode: str | None) -> str | None:
    if render_mode not in (None, "rgb_array"):
        raise ValueError(f"render_mode is {render_mode!r}; it must be 'rgb_array' or None")
    return render_mode


def as_batch(action: Any) -> Any:
    if isinstance(action, dict):
        return {name: as_batch(value) for name, value in action.items()}
    return action[None] if hasattr(action, "detach") else np.asarray(action)[None]


class WorldEnv(gymnasium.Env[Any, Any]):
    """One world. An observation is the last frame of a step, uint8 [H, W, C].

    config: what `Engine` takes, along with its keywords; or an engine to share.
    horizon: the steps after which an episode is truncated (default 1,000), or None. Gymnasium's
        `max_episode_steps` can end it sooner.
    reward_fn: `f(observations, actions, next_observations)`, on batches even here. It returns the
        rewards, or a tuple of the rewards and which worlds have terminated. What it does not give
        comes from the model's reward head, or else is 0.
    starts: recordings for resets to draw from: .npz episodes, a file of frames, an array
        [starts, H, W, C] or [starts, frames, H, W, C], a tuple of frames and actions, or a list of
        these. Of an episode, only the first observation is used. Without starts, the model
        generates the first frame.
    context: draws this many consecutive frames from anywhere in the recordings instead.
    actions: a list of the model's actions, over which the action space is then Discrete.
    on_device: observations are PyTorch tensors on the engine's device.

    `reset(options={"prompt": frames, "prompt_actions": actions})` starts from given frames.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}

    def __init__(
        self, config: PathLike | Engine = "pong", render_mode: str | None = None, **options: Any
    ) -> None:
        self.render_mode = checked_mode(render_mode)
        self._simulator = simulator = Simulator(1, config, **options)
        self.engine, self.world = simulator.engine, simulator.worlds[0]
        self.metadata = self.metadata | {
            "render_fps": self.engine.fps / self.engine.frames_per_step
        }
        self.observation_space = simulator.observation_space
        self.action_space = simulator.actions.space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        seed = self._simulator.seed_or_first(seed)
        observations = self._simulator.reset(np.ones(1, bool), [seed], options or {})
        super().reset(seed=None if seed is None else int(seed))
        return observations[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        frames, rewards, terminated, truncated = self._simulator.step(
            as_batch(action), np.zeros(1, bool)
        )
        return frames[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), {}

    def render(self) -> Any:
        return self._simulator.rendered()[0] if self.render_mode else None

    def close(self) -> None:
        self._simulator.close()
        self.__dict__.pop("world", None)


class WorldVectorEnv(VectorEnv[Any, Any, Any]):
    """Worlds that step as one batch, with the keywords of `WorldEnv`.

    A world whose episode has ended is reset by the next step, which ignores its action.
    `reset(seed=s)` gives world i the seed s + i. `options={"reset_mask": mask}` resets only some.
    """

    metadata = WorldEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        config: PathLike | Engine = "pong",
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        self.num_envs = whole_number(num_envs, "num_envs", 1, MOST_WORLDS + 1)
        self.render_mode = checked_mode(render_mode)
        if max_episode_steps is not None:  # which gymnasium.make() would apply with a wrapper
            options["horizon"] = min(max_episode_steps, options.get("horizon") or max_episode_steps)
        self._simulator = simulator = Simulator(num_envs, config, **options)
        self._ended = np.zeros(num_envs, bool)
        self.engine, self.worlds = simulator.engine, simulator.worlds
        self.metadata = self.metadata | {
            "render_fps": self.engine.fps / self.engine.frames_per_step
        }
        self.single_observation_space = simulator.observation_space
        self.single_action_space = simulator.actions.space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Any, Info]:
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise ValueError(f"reset_mask must be an array of {self.num_envs} booleans")
        seed = self._simulator.seed_or_first(seed)
        is_listed = isinstance(seed, list | tuple)
        seeds: Any = seed if is_listed else seeds_of(seed, self.num_envs) or [None] * self.num_envs
        if len(seeds) != self.num_envs:
            raise ValueError(f"there are {len(seeds)} seeds for {self.num_envs} worlds")
        observations = self._simulator.reset(mask, seeds, options)
        if isinstance(seed, int):
            super().reset(seed=seed)
        self._ended &= ~mask
        return observations, {}

    def step(self, actions: Any) -> tuple[Any, NDArray[np.float64], Mask, Mask, Info]:
        frames, rewards, terminated, truncated = self._simulator.step(actions, self._ended)
        self._ended = terminated | truncated
        return frames, rewards, terminated, truncated, {}

    def render(self) -> tuple[Any, ...] | None:
        return tuple(self._simulator.rendered()) if self.render_mode else None

    def close_extras(self, **_options: Any) -> None:
        self._simulator.close()
