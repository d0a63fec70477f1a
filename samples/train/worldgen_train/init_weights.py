"""Starts a run from the weights of an earlier model."""

import pickle
import sys
from pathlib import Path

from safetensors import SafetensorError

from worldgen_train.dit import Weights
from worldgen_train.forcing import PROBE
from worldgen_train.run_folder import CONFIG, WEIGHTS
from worldgen_train.weights import read_state_dict

# What a model may gain or lose.
OPTIONAL = ("action_vector.", "reward_head.", PROBE)


def config_beside(init: Path) -> Path | None:
    config = (init if init.is_dir() else init.parent) / CONFIG
    return config if config.is_file() and (init.is_dir() or init.name == WEIGHTS) else None


def initialised(fresh: Weights, init: Path) -> Weights:
    """`init` is a checkpoint or a run's folder. Actions that it lacks keep their fresh rows."""
    path = init / WEIGHTS if init.is_dir() else init
    if not path.is_file():
        raise ValueError(f"--init: {path} does not exist")
    try:
        stored = read_state_dict(path)
    except (
        RuntimeError,
        EOFError,
        AttributeError,
        pickle.UnpicklingError,
        SafetensorError,
    ) as error:
        raise ValueError(f"{path}: is not a whole checkpoint of a model's tensors") from error
    rows, own = stored.get("action_emb.weight"), fresh.get("action_emb.weight")
    if rows is not None and own is not None and rows.shape[1:] == own.shape[1:]:
        stored["action_emb.weight"] = own.clone()
        stored["action_emb.weight"][: len(rows)] = rows[: len(own)]
    for name in sorted(fresh.keys() | {n for n in stored if n.endswith((".weight", ".bias"))}):
        found, wanted = (list(w[name].shape) if name in w else None for w in (stored, fresh))
        if found != wanted and not (name.startswith(OPTIONAL) and None in (found, wanted)):
            raise ValueError(
                f"{path}: has {found or 'nothing'} as {name}, "
                f"but this model has {wanted or 'nothing'}; give its shape with --config"
            )
    if added := {name.partition(".")[0] for name in fresh.keys() - stored.keys() - {PROBE}}:
        print(
            f"{path} has no {' or '.join(sorted(added))}, which starts untrained", file=sys.stderr
        )
    return {name: stored.get(name, tensor).clone() for name, tensor in fresh.items()}
