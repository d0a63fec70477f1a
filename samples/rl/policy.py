"""Trains SAC on Pendulum's pixels, in a world model or the real environment, and scores it."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import VecEnv
from worldgen import pixels
from worldgen.env import WorldVectorEnv

SIZE, CROP = (32, 32), (120, 120, 260, 260)  # as pendulum.sh records
ENVS = 8
MODEL_HORIZON = 100  # long enough to swing the rod up, and then to practise holding it
SCORED_EPISODES, FIRST_SCORED_SEED = 30, 1_000_000
CURVE_EPISODES = 24  # the latest training episodes, which make a point of the learning curve

Array = NDArray[Any]


def real_env() -> gymnasium.Env[Any, Any]:
    return pixels.make("Pendulum-v1", SIZE, CROP)


def features(before: Array, frames: Array) -> Array:
    """[envs, 32, 32, 3] twice -> [envs, 128]: the red rod at 8x8, and how that has changed."""
    both = np.stack((before, frames)).astype(np.float32)
    red = (both[..., 0] - both[..., 1]).reshape(2, -1, 8, 4, 8, 4).mean((3, 5)) / 64
    return np.concatenate((red[1], 3 * (red[1] - red[0])), 1).reshape(len(frames), -1)


class Adapter(VecEnv):
    """A Gymnasium vector environment of pictures, as Stable-Baselines3 wants it."""

    def __init__(self, envs: gymnasium.vector.VectorEnv[Any, Any, Any]) -> None:
        self.envs = envs
        self.finished: list[float] = []
        space = gymnasium.spaces.Box(-np.inf, np.inf, (128,), np.float32)
        super().__init__(envs.num_envs, space, envs.single_action_space)

    def reset(self) -> Array:
        """An episode opens with a step of no torque, as one frame does not show the speed."""
        before = self.envs.reset(seed=self._seeds[0])[0]
        self._reset_seeds()
        self.frames, self.returns, *_ = self.envs.step(np.zeros((self.num_envs, 1), np.float32))
        return features(before, self.frames)

    def step_async(self, actions: Array) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        """Pendulum ends only at its time limit, so all episodes can end together."""
        before = self.frames
        self.frames, rewards, terminated, truncated, _ = self.envs.step(self.actions)
        self.returns = self.returns + rewards
        seen, done = features(before, self.frames), bool((terminated | truncated).any())
        infos = [
            {"terminal_observation": last, "TimeLimit.truncated": not ended} if done else {}
            for last, ended in zip(seen, terminated, strict=True)
        ]
        if done:
            self.finished += self.returns.tolist()
        return self.reset() if done else seen, rewards, np.full(self.num_envs, done), infos

    def close(self) -> None:
        self.envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.envs, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self.envs, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kw: Any) -> list[Any]:
        return [getattr(self.envs, method_name)(*args, **kw)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs


def train(args: argparse.Namespace) -> None:
    if (args.config is None) != (args.starts is None):
        raise SystemExit("error: --config and --starts go together")
    if args.config is None:
        env = Adapter(gymnasium.vector.SyncVectorEnv([real_env] * ENVS))
    else:
        options = {"starts": args.starts, "context": 3, "horizon": MODEL_HORIZON}
        env = Adapter(WorldVectorEnv(ENVS, args.config, **options))
    agent = SAC(
        "MlpPolicy",
        env,
        learning_rate=1e-3,
        buffer_size=args.steps,
        learning_starts=1600,
        batch_size=128,
        tau=0.02,
        gamma=0.98,
        gradient_steps=ENVS // 2,
        policy_kwargs={"net_arch": [96, 96]},
        seed=args.seed,
        device="cpu",
    )

    def report(*_: Any) -> bool:
        if agent.num_timesteps % 3200 == 0:
            mean = np.mean(env.finished[-CURVE_EPISODES:])
            print(f"step {agent.num_timesteps}: training episodes return {mean:.0f}", flush=True)
        return True

    agent.learn(args.steps, callback=report)
    agent.save(args.output)


def load(name: str) -> Callable[[Array, Array], Array]:
    """A function from the last two frames to a torque."""
    if name == "random":
        random = np.random.default_rng(0)
        return lambda *_: random.uniform(-2, 2, 1).astype(np.float32)
    agent = SAC.load(name, device="cpu")
    return lambda a, b: agent.predict(features(a[None], b[None])[0], deterministic=True)[0]


def episode(env: gymnasium.Env[Any, Any], policy: Any, **reset: Any) -> tuple[Array, float]:
    """The frames and the return."""
    frames, total, done = [env.reset(**reset)[0]] * 2, 0.0, False
    while not done:
        frame, reward, terminated, truncated, _ = env.step(policy(*frames[-2:]))
        frames.append(frame)
        total, done = total + float(reward), terminated or truncated
    return np.stack(frames[1:]), total


def score(args: argparse.Namespace) -> None:
    seeds = range(FIRST_SCORED_SEED, FIRST_SCORED_SEED + SCORED_EPISODES)
    for name in args.policies:
        policy = load(name)
        with real_env() as env:
            returns = [episode(env, policy, seed=seed)[1] for seed in seeds]
        error = np.std(returns, ddof=1) / len(returns) ** 0.5
        entry = {"policy": name, "mean": round(np.mean(returns)), "standard_error": round(error)}
        print(json.dumps(entry), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    trainer = commands.add_parser("train", help="in the real environment unless given --config")
    trainer.add_argument("--config", type=Path, help="of the world model")
    trainer.add_argument("--starts", type=Path, help="the episodes that the model's start from")
    trainer.add_argument("--steps", type=int, default=28_800)
    trainer.add_argument("--seed", type=int, default=0)
    trainer.add_argument("-o", "--output", type=Path, required=True, metavar="POLICY.zip")
    trainer.set_defaults(run=train)
    scorer = commands.add_parser("score", help=f"over {SCORED_EPISODES} real episodes")
    scorer.add_argument("policies", nargs="+", metavar="POLICY.zip|random")
    scorer.set_defaults(run=score)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
