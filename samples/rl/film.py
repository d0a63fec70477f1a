"""Films a Pendulum policy in its world model and in the real environment, from the same start."""

import argparse
from pathlib import Path

from policy import episode, load, real_env
from worldgen.env import WorldEnv
from worldgen_train.files import write_gif

FRAMES, FPS, SIDE = 90, 20, 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", metavar="POLICY.zip")
    parser.add_argument("config", type=Path, help="of the world model")
    parser.add_argument("--seed", type=int, default=2, help="of the real episode")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.gif")
    args = parser.parse_args()
    policy = load(args.policy)
    with real_env() as env:
        real, _ = episode(env, policy, seed=args.seed)
    with WorldEnv(args.config, horizon=FRAMES) as env:
        dreamt, _ = episode(env, policy, seed=args.seed, options={"prompt": real[:1]})
    clips = [frames[:FRAMES] / 127.5 - 1 for frames in (dreamt, real)]
    write_gif(args.output, clips, FPS, ("in worldgen", "in Pendulum-v1"), SIDE)


if __name__ == "__main__":
    main()
