"""Trains a world model or a pilot, and writes a config and weights for worldgen."""

import argparse
import math
import re
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import yaml

from worldgen_train.command_line import positive
from worldgen_train.data import identity, open_data, sample_source
from worldgen_train.episodes import episode_files, first_entries
from worldgen_train.files import write_gif
from worldgen_train.footage import Footage
from worldgen_train.forcing import starting_weights
from worldgen_train.init_weights import config_beside, initialised
from worldgen_train.learner import Learner
from worldgen_train.loop import Budget, train
from worldgen_train.pilot import PilotSpec, initial_pilot
from worldgen_train.recipes import RECIPES, Recipe
from worldgen_train.run_folder import CONFIG, SAMPLE, RunFolder
from worldgen_train.sampler import Sampler, rollout
from worldgen_train.sources import PongGame, Source
from worldgen_train.spec import folded, read_config
from worldgen_train.timing import keep_freed_memory


def above_zero(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def model_entry(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    try:
        if equals:
            return key.strip(), yaml.safe_load(value)
    except yaml.YAMLError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, such as n_blocks=4")


def action_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if not re.fullmatch(r"[^\W\d][\w-]*", name) or name.lower() == "action":
            raise argparse.ArgumentTypeError(f"{name!r} cannot name an action")
    if len({name.lower() for name in names}) < len(names):
        raise argparse.ArgumentTypeError(f"{text!r} has a name twice")
    return names


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="worldgen-train", description=__doc__)
    add = parser.add_argument
    add("--recipe", type=str.lower, choices=RECIPES, help="default with --data: footage")
    add("--data", type=Path, metavar="PATH", help=".npz episodes, videos, or frames.npy")
    add(
        "--val",
        type=Path,
        metavar="PATH",
        help="held-out data of the same kind, to log the loss on",
    )
    add("--init", type=Path, metavar="WEIGHTS", help="a checkpoint or a run's folder to start from")
    add("--action-names", type=action_names, metavar="A,B,...", help="of --data's ids, from 0")
    add("-o", "--output", type=Path, metavar="DIR", required=True, help="a run there is resumed")
    add("--config", type=Path, metavar="FILE", help="its model in place of the recipe's")
    add(
        "--set",
        type=model_entry,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a key of the model; may be repeated",
    )
    add("--steps", type=positive, metavar="N", help="default without --seconds: the recipe's")
    add("--seconds", type=above_zero, metavar="S", help="of training; the schedule fits itself in")
    add("--batch", type=positive, metavar="B", help="clips a step")
    add("--clip-frames", type=positive, metavar="F", help="frames a clip")
    add("--rate", type=above_zero, default=1.0, metavar="R", help="multiplies the learning rates")
    add("--seed", type=int, default=0)
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")
    add("--no-graph", action="store_true", help="do not capture the step as a CUDA graph")
    add("--save-every", type=above_zero, default=60.0, metavar="S", help="seconds (default 60)")
    add("--keep-every", type=positive, metavar="N", help="keeps the model every N steps")
    add("--sample-frames", type=int, default=64, metavar="N", help="0 for no sample")
    return parser


def clip_length(given: int | None, recipe: Recipe) -> int:
    spec = recipe.spec
    if isinstance(spec, PilotSpec):
        if given:
            raise ValueError("a pilot takes no --clip-frames; use --set frames=N or horizon=N")
        return spec.frames + spec.horizon
    # Retention has nothing to learn from clips that the window covers.
    enough = spec.n_window * (4 if spec.retention_layers or spec.sink_frames else 1)
    frames = given or max(recipe.clip_frames, enough)
    if frames <= spec.prefix_frames:
        raise ValueError(f"--clip-frames must be above prefix_frames, {spec.prefix_frames}")
    if frames < spec.n_window:
        print(
            f"warning: clips of {frames} frames are shorter than the window of {spec.n_window}, so "
            f"a rollout meets a longer past than training did; --set n_window={frames} mends that",
            file=sys.stderr,
        )
    return frames


def chosen_recipe(args: argparse.Namespace) -> Recipe:
    recipe = RECIPES[args.recipe or "footage"]
    if recipe.game is None and args.data is None:
        raise ValueError(
            "give --data PATH, or a built-in game with --recipe pong, room or pong-pilot"
        )
    if args.action_names and args.data is None:
        raise ValueError("--action-names needs --data")
    if not 0 <= args.seed < 2**63:
        raise ValueError(f"--seed is {args.seed}; it must be 0 to 2^63 - 1")
    config = args.config or (args.init and config_beside(args.init))
    spec = recipe.spec.read(config) if config else recipe.spec
    if args.data is not None and not isinstance(spec, PilotSpec) and episode_files(args.data):
        spec = spec.changed(first_entries(args.data))
    spec = spec.changed(dict(args.set))
    if args.data is None and (spec.action_dim or spec.reward_head):
        raise ValueError("action_dim and reward_head need --data; the built-in games have neither")
    if args.action_names and spec.action_dim:
        raise ValueError("--action-names is for ids, but these actions are vectors")
    if isinstance(spec, PilotSpec) and "actions" in map(folded, dict(args.set)):
        raise ValueError("a pilot's actions cannot be set: they are those that were played")
    if spec.rope_type == "vid":
        raise ValueError("rope_type vid can be run, but not trained")
    sections = dict(recipe.sections)
    if args.data is not None:
        sections.pop("actions", None)
    if args.action_names and not isinstance(spec, PilotSpec):
        sections["actions"] = {"names": args.action_names}
    return replace(
        recipe,
        spec=spec,
        sections=sections,
        batch=args.batch or recipe.batch,
        clip_frames=clip_length(args.clip_frames, replace(recipe, spec=spec)),
        matrix_rate=args.rate * recipe.matrix_rate,
        other_rate=args.rate * recipe.other_rate,
    )


def chosen_device(name: str) -> str:
    if name == "cuda" and not torch.cuda.is_available():
        raise ValueError("PyTorch finds no CUDA device; use --device cpu")
    return "cuda" if name != "cpu" and torch.cuda.is_available() else "cpu"


def open_source(args: argparse.Namespace, recipe: Recipe, device: str) -> tuple[Source, str]:
    """The clips, and what identifies them."""
    source: Source
    if args.data is None and recipe.game is not None:
        source = recipe.game(recipe.spec, recipe.batch, recipe.clip_frames, device)
    else:
        source = open_data(args.data, recipe, args.action_names or [], device)
    return source, identity(source)


def open_held_out(args: argparse.Namespace, recipe: Recipe, source: Source, device: str) -> Source:
    held_out = open_data(args.val, recipe, args.action_names or [], device)
    if isinstance(recipe.spec, PilotSpec) and isinstance(held_out, Footage):
        unknown = set(held_out.played()) - set(recipe.spec.actions)
    else:
        unknown = set(range(source.action_count, held_out.action_count))
    if unknown:
        raise ValueError(f"{args.val}: has action {max(unknown)}, which the training data lacks")
    return held_out


def warn_of_other_names(config: Path, names: list[str]) -> None:
    actions = read_config(config).get("actions")
    if not isinstance(actions, dict) or actions.get("names") != names:
        print(
            f"warning: {config} is kept as it is; put the new --action-names in its actions.names",
            file=sys.stderr,
        )


def write_sample(path: Path, learner: Learner, source: Source, most_frames: int) -> None:
    """A true clip, beside what the model makes of its first frame and its actions."""
    recipe, clips = learner.recipe, source.sample()
    frames, actions = clips.frames[:1, :most_frames], clips.actions[:1, :most_frames]
    inputs = torch.cat((frames[:, :1], torch.randn_like(frames[:, 1:])), 1)
    sampling = recipe.sections.get("sampling", {})
    commit = sampling.get("commit", "last-step")
    sampler = Sampler(learner.weights, recipe.spec, sampling.get("steps", 4), commit=commit)
    both = torch.cat((frames, rollout(sampler, inputs, actions, prompt=1)))
    fps = recipe.sections.get("output", {}).get("fps", 30)
    write_gif(path, list(both.permute(0, 1, 3, 4, 2).cpu().numpy()), fps, ("true", "model"))


def run(args: argparse.Namespace) -> int:
    recipe, device = chosen_recipe(args), chosen_device(args.device)
    keep_freed_memory()
    if device == "cuda":
        torch.set_float32_matmul_precision("high")
    torch.manual_seed(args.seed)
    source, data = open_source(args, recipe, device)
    settings = {"recipe": args.recipe or "footage", "data": data, "seed": args.seed}
    if isinstance(recipe.spec, PilotSpec):
        # A pilot chooses among the actions that were played.
        played = source.played() if isinstance(source, Footage) else PongGame.played
        pilot = recipe.spec.changed({"actions": played})
        recipe, weights = replace(recipe, spec=pilot), initial_pilot(pilot)
    else:
        weights = starting_weights(recipe, source)
    if args.init is not None:
        weights = initialised(weights, args.init)
    held_out = args.val and open_held_out(args, recipe, source, device)
    learner = Learner(weights, recipe, device, use_graph=device == "cuda" and not args.no_graph)
    print(
        f"training {sum(tensor.numel() for tensor in learner.learned):,} parameters on {device}, "
        f"{recipe.batch} clips of {recipe.clip_frames} frames a step",
        file=sys.stderr,
    )
    steps = args.steps or (math.inf if args.seconds else recipe.steps)
    budget = Budget(steps, args.seconds or math.inf)
    with RunFolder(args.output, settings | vars(recipe.spec)) as folder:
        if "actions" in recipe.sections and args.action_names and (args.output / CONFIG).exists():
            warn_of_other_names(args.output / CONFIG, args.action_names)
        stop = train(learner, source, folder, budget, args.save_every, held_out, args.keep_every)
    if stop:
        print("interrupted; the same command resumes", file=sys.stderr)
        return 128 + stop
    if isinstance(recipe.spec, PilotSpec):
        model = "--config MODEL " if args.data else ""
        print(f"try: worldgen {model}--pilot {args.output / CONFIG} --frames 300", file=sys.stderr)
        return 0
    if args.sample_frames > 0:
        clips = sample_source(source, recipe, args.sample_frames, device)
        write_sample(args.output / SAMPLE, learner, clips, args.sample_frames)
    print(f"try: worldgen --config {args.output / CONFIG} --frames 300", file=sys.stderr)
    return 0


def main() -> None:
    parser = make_parser()
    told: set[str] = set()

    def warn_once(text: str) -> None:
        """A problem is told once, however many files have it."""
        if (problem := text.rpartition(": ")[2]) not in told:
            told.add(problem)
            print(f"warning: {text}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: warn_once(str(text))
            sys.exit(run(parser.parse_args()))
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")
    except FloatingPointError as error:
        parser.exit(1, f"error: {error}; the last saved files are kept. Try a lower --rate.\n")
    except torch.OutOfMemoryError:
        parser.exit(1, "error: the GPU is out of memory; lower --batch or --clip-frames\n")
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")


if __name__ == "__main__":
    main()
