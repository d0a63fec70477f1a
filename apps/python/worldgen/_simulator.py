"""Episodes in a batch of worlds: all that the single and the vector environment share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.utils import seeding
from numpy.typing import NDArray

from worldgen._arguments import Action, PathLike, seed_of, whole_number
from worldgen._spaces import ActionSpace
from worldgen._starts import Start, Starts, fitted
from worldgen.engine import Engine

# Batches of observations, actions and next observations to rewards, or to rewards and ends.
RewardFunction = Callable[[Any, Any, Any], Any]
Mask = NDArray[np.bool_]


def per_world(values: Any, count: int, kind: type, role: str) -> NDArray[Any]:
    array: NDArray[Any] = np.array(values.tolist() if hasattr(values, "detach") else values, kind)
    if array.size != count:
        raise ValueError(
            f"reward_fn gave {role} of the shape {list(array.shape)}; it is called with a batch, "
            f"and must give one for each of the {count} worlds"
        )
    return array.reshape(count)


class Simulator:
    """See WorldEnv for the arguments."""

    def __init__(
        self,
        count: int,
        config: PathLike | Engine = "pong",
        *,
        horizon: int | None = 1000,
        reward_fn: RewardFunction | None = None,
        starts: Any = None,
        context: int | None = None,
        actions: Sequence[Action] | None = None,
        on_device: bool = False,
        **options: Any,
    ) -> None:
        if isinstance(config, Engine) and options:
            raise ValueError(f"{next(iter(options))} is for a new engine, but one was given")
        if reward_fn is not None and not callable(reward_fn):
            raise ValueError(f"reward_fn must be a function, not {reward_fn!r:.60}")
        if starts is None and context is not None:
            raise ValueError("context counts frames of starts, but none were given")
        self.horizon = np.inf if horizon is None else whole_number(horizon, "horizon", 1, 2**63)
        self.first_seed = options.get("seed")
        self.engine = config if isinstance(config, Engine) else Engine(config, **options)
        self.reward_fn, self.on_device = reward_fn, on_device
        self.starts = None if starts is None else Starts(self.engine, starts, context)
        self.actions = ActionSpace(self.engine, actions)
        self.observation_space = spaces.Box(0, 255, self.engine.frame_shape, np.uint8)
        first = self.engine.world()
        self.worlds = [first, *first.fork(count - 1)]
        self.randoms: list[np.random.Generator] = []
        self.steps = np.zeros(count, np.int64)
        self.observations: Any = None

    def seed_or_first(self, seed: Any) -> Any:
        """The keyword `seed` seeds a first reset that has none."""
        return self.first_seed if seed is None and self.observations is None else seed

    def close(self) -> None:
        """Frees the KV caches."""
        self.worlds.clear()
        self.observations = None

    def reset(self, mask: Mask, seeds: Sequence[int | None], options: dict[str, Any]) -> Any:
        """A world with a seed starts with that noise, and its later episodes follow from it."""
        if not self.worlds:
            raise ClosedEnvironmentError("the environment has been closed")
        if unknown := set(options) - {"prompt", "prompt_actions"}:
            raise ValueError(
                f"reset() has no option {unknown.pop()!r}; it has prompt and prompt_actions"
            )
        if self.observations is None and not mask.all():
            raise ResetNeeded("reset every world before using reset_mask")
        chosen = [None if seed is None else seed_of(seed) for seed in seeds]
        given = None
        if options.get("prompt") is not None:
            given = Start(fitted(self.engine, options["prompt"]), options.get("prompt_actions"))
            self.engine.world().prompt(given.frames, given.actions)  # before any world is reset
        elif options.get("prompt_actions") is not None:
            raise ValueError("prompt_actions are those of a prompt, but none was given")
        elif self.engine.needs_picture and self.starts is None:
            raise ValueError("this model starts from a picture; give starts, or the option prompt")
        self.randoms = self.randoms or [seeding.np_random()[0] for _ in self.worlds]
        for index in np.flatnonzero(mask):
            if chosen[index] is not None:
                self.randoms[index] = seeding.np_random(chosen[index])[0]
        self._advance({}, mask, chosen, given)
        return self.observations

    def step(self, batch: Any, ended: Mask) -> tuple[Any, NDArray[np.float64], Mask, Mask]:
        """Worlds that have `ended` are reset in place of their step."""
        if self.observations is None:
            raise ResetNeeded("call reset() before step()")
        count, before = len(self.worlds), self.observations
        actions = self.actions.for_engine(batch, count)
        moves = {index: actions[index] for index in np.flatnonzero(~ended).tolist()}
        self._advance(moves, ended, [None] * count, None)
        self.steps += ~ended
        rewards, terminated = np.zeros(count), np.zeros(count, bool)
        if self.engine.has_reward_head:
            rewards, ends = np.array([world._native.outcome() for world in self.worlds]).T
            terminated = ends > 0.5
        if self.reward_fn is not None:
            result = self.reward_fn(before, batch, self.observations)
            if isinstance(result, tuple):
                result, ends = result
                terminated = per_world(ends, count, bool, "ends")
            rewards = per_world(result, count, float, "rewards")
        truncated = self.steps >= self.horizon
        return self.observations, np.where(ended, 0, rewards), terminated & ~ended, truncated

    def rendered(self) -> NDArray[np.uint8]:
        """[worlds, H, W, 3]"""
        if self.observations is None:
            raise ResetNeeded("call reset() before render()")
        frames = np.asarray(self.observations.cpu() if self.on_device else self.observations)
        return frames[..., [0, 1, 2] if frames.shape[-1] >= 3 else [0, 0, 0]]

    def _advance(
        self,
        moves: dict[int, Action],
        resets: Mask,
        seeds: Sequence[int | None],
        given: Start | None,
    ) -> None:
        """Steps come first, so that a wrong action changes nothing."""
        parts = [(list(moves), self._step(moves))] if moves else []
        fresh = np.flatnonzero(resets).tolist()
        starts = [self._restart(index, seeds[index], given) for index in fresh]
        if shown := [start.frames[-1] for start in starts if start is not None]:
            parts.append((fresh, self._placed(np.stack(shown))))
        elif fresh:  # the model makes up a first frame
            parts.append((fresh, self._step(dict.fromkeys(fresh, self.engine.default_action))))
        if len(parts) == 1 and len(parts[0][0]) == len(self.worlds):
            self.observations = parts[0][1]
            return
        # What the caller holds is never written to.
        self.observations = (
            self.observations.clone() if self.on_device else self.observations.copy()
        )
        for indices, frames in parts:
            self.observations[indices] = frames

    def _restart(self, index: int, seed: int | None, given: Start | None) -> Start | None:
        random, world = self.randoms[index], self.worlds[index]
        world.reset(int(random.integers(2**63)) if seed is None else seed)
        self.steps[index] = 0
        start = given or (self.starts.draw(random) if self.starts else None)
        if start is not None:
            world.prompt(start.frames, start.actions)
        return start

    def _step(self, moves: dict[int, Action]) -> Any:
        natives = [self.worlds[index]._native for index in moves]
        return self._placed(
            self.engine._native.step(natives, list(moves.values()), False, self.on_device, True)
        )

    def _placed(self, frames: Any) -> Any:
        if not self.on_device:
            return frames
        import torch

        return torch.from_dlpack(frames).to(self.engine.device)
