"""The folder of a training run: its checkpoint, and the model that worldgen reads."""

import fcntl
import json
import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml
from safetensors.torch import save

from worldgen_train.dit import Weights
from worldgen_train.files import replacing
from worldgen_train.forcing import PROBE
from worldgen_train.learner import Learner
from worldgen_train.recipes import Recipe
from worldgen_train.spec import Spec
from worldgen_train.weights import DATA_TENSORS

CHECKPOINT_VERSION = 1
CHECKPOINT, CONFIG, WEIGHTS, SAMPLE = "resume.pt", "config.yaml", "model.safetensors", "sample.gif"
LOG = "log.jsonl"


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0.0


def random_state(device: torch.device) -> dict[str, torch.Tensor]:
    on_card = {"cuda": torch.cuda.get_rng_state()} if device.type == "cuda" else {}
    return {"cpu": torch.get_rng_state(), **on_card}


class RunFolder:
    """`settings` is all that a resumed run must share with the one before."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path, self.settings = path, settings
        if path.exists() and not path.is_dir():
            raise ValueError(f"{path}: is a file; the output is a folder")
        taken = [name for name in (CONFIG, WEIGHTS, SAMPLE) if (path / name).exists()]
        if taken and not (path / CHECKPOINT).exists():
            raise ValueError(f"{path}: has a {taken[0]}, but no run to resume; choose another -o")
        path.mkdir(parents=True, exist_ok=True)
        if not os.access(path, os.W_OK):
            raise ValueError(f"{path}: cannot be written")

    def __enter__(self) -> "RunFolder":
        self.lock = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            os.close(self.lock)
            raise ValueError(f"{self.path}: another run is training there") from error
        return self

    def __exit__(self, *_exception: object) -> None:
        os.close(self.lock)

    def resume(self, learner: Learner) -> Progress:
        file = self.path / CHECKPOINT
        if not file.exists():
            return Progress()
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
            version = saved["version"]
        except (OSError, RuntimeError, EOFError, LookupError, pickle.UnpicklingError) as error:
            raise ValueError(f"{file}: is damaged, or not this trainer's") from error
        if version != CHECKPOINT_VERSION:
            raise ValueError(f"{file}: is in version {version}; this trainer reads version 1")
        settings = vars(Spec()) | saved["settings"]  # an earlier release had fewer options
        for key, value in self.settings.items():
            if settings.get(key) != value:
                raise ValueError(
                    f"{file}: was trained with {key} {settings.get(key)}, not {value}; repeat its "
                    f"settings, or go on from its weights with --init {self.path} and another -o"
                )
        learner.restore(saved["learner"])
        torch.set_rng_state(saved["random"]["cpu"])
        if learner.totals.is_cuda and "cuda" in saved["random"]:
            torch.cuda.set_rng_state(saved["random"]["cuda"])
        return Progress(**saved["progress"])

    def log(self, entry: dict[str, float]) -> None:
        with (self.path / LOG).open("a") as file:
            print(json.dumps(entry), file=file)

    def keep(self, learner: Learner, progress: Progress) -> None:
        """A copy of the model that later steps leave alone."""
        folder = self.path / f"step-{progress.steps:06}"
        folder.mkdir(exist_ok=True)
        write_model(folder, learner.recipe, learner.weights)

    def save(self, learner: Learner, progress: Progress) -> None:
        """The checkpoint, and then the model as it stands."""
        if not all(tensor.isfinite().all() for tensor in learner.weights.values()):
            raise FloatingPointError(f"the weights are not finite at step {progress.steps}")
        saved = {
            "version": CHECKPOINT_VERSION,
            "settings": self.settings,
            "progress": vars(progress),
            "learner": learner.state(),
            "random": random_state(learner.totals.device),
        }
        with replacing(self.path / CHECKPOINT) as staging, staging.open("wb") as file:
            torch.save(saved, file)
        write_model(self.path, learner.recipe, learner.weights)


def write_model(folder: Path, recipe: Recipe, weights: Weights) -> None:
    """In bf16, but for the rotation tables, whose rounding would blur positions, and the bounds."""
    exact = ("rope_seq.", *DATA_TENSORS)
    stored = {
        name: (tensor if name.startswith(exact) else tensor.bfloat16()).detach().cpu()
        for name, tensor in weights.items()
        if name != PROBE
    }
    with replacing(folder / WEIGHTS) as staging:
        staging.write_bytes(save({name: tensor.contiguous() for name, tensor in stored.items()}))
    if (folder / CONFIG).exists():
        return  # a run's model never changes, and the rest of the file is the user's to edit
    config = {
        recipe.spec.SECTION: recipe.spec.entries() | {"checkpoint": WEIGHTS},
        **recipe.sections,
    }
    with replacing(folder / CONFIG) as staging:
        staging.write_text(yaml.safe_dump(config, sort_keys=False))
