"""Writes the missing expected rollouts of tests/data/oracle, for what golden/ leaves out."""

import argparse
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
import yaml
from safetensors.torch import save_file

from worldgen_train.sampler import Sampler, rollout
from worldgen_train.spec import Spec
from worldgen_train.weights import initial_weights, load_weights

HEAD_66 = Spec(width=6, height=4, patch_size=2, d_model=66, n_heads=1, n_blocks=1, n_window=3, T=50)
SMALL = replace(HEAD_66, d_model=16, n_window=4, stem="linear", scale_logits=True)
MODELS = {
    "head-66": HEAD_66,
    "retention": replace(SMALL, n_blocks=3, retention_layers=(0, 2), prediction="frame"),
    "retention-causal": replace(
        SMALL, n_blocks=2, retention_layers=(1,), retention_mask="causal", block="parallel"
    ),
    "neox-sinks": replace(
        SMALL, n_blocks=2, rope_type="neox", rope_dim=8, sink_frames=1, prefix_frames=3
    ),
    "alibi": replace(SMALL, n_blocks=2, n_heads=2, rope_type="alibi", stem="conv", prefix_frames=2),
}


@dataclass(frozen=True)
class Case:
    config: str  # relative to the folder of fixtures
    steps: int = 2
    cfg: float = 1.0
    commit: str = "last-step"
    window: int | None = None
    prompt: int = 0
    generated: int = 6


def golden(name: str) -> str:
    return f"../golden/{name}/config.yaml"


CASES = {
    "clean": Case(golden("dit-rope"), commit="clean"),
    "clean-one-step": Case(golden("dit-learned-rope"), steps=1, commit="clean"),
    "clean-guided": Case(golden("dforce-norm-first-video-rope"), cfg=2.0, commit="clean"),
    "window-1": Case(golden("dit-rope"), window=1, generated=3),
    "window-1-prompt": Case(golden("dit-learned-rope"), window=1, prompt=2, generated=2),
    "window-2": Case(golden("dforce-norm-after-rope"), window=2, generated=4),
    "window-3-of-5": Case(golden("dit-video-rope"), window=3, generated=5),
    "head-66": Case("head-66/config.yaml", steps=3),
    "prompt-short": Case(golden("dit-video-rope"), prompt=3, generated=4),
    "prompt-short-guided": Case(golden("dit-rope"), cfg=2.5, prompt=2, generated=4),
    "prompt-long": Case(golden("dforce-norm-after-rope"), prompt=7, generated=3),
    "prompt-long-guided": Case(golden("dit-learned-rope"), cfg=2.0, prompt=9, generated=3),
    "retention": Case("retention/config.yaml", steps=3, generated=9),
    "retention-prompt-guided": Case("retention/config.yaml", cfg=2.0, commit="clean", prompt=6),
    "retention-causal": Case("retention-causal/config.yaml", prompt=2),
    "neox-sinks": Case("neox-sinks/config.yaml", generated=9),
    "neox-sinks-prefix": Case("neox-sinks/config.yaml", prompt=5),
    "alibi-prefix": Case("alibi/config.yaml", prompt=3),
}


def write_model(folder: Path, spec: Spec) -> None:
    """Random weights, with no bias or norm left trivial."""
    torch.manual_seed(0)
    weights = {
        name: (tensor + 0.1 * torch.randn_like(tensor) if tensor.ndim == 1 else tensor).bfloat16()
        for name, tensor in initial_weights(spec).items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "model.safetensors")
    section = spec.entries() | {"checkpoint": "model.safetensors"}
    (folder / "config.yaml").write_text(yaml.safe_dump({"model": section}, sort_keys=False))


def write_case(folder: Path, name: str, case: Case) -> None:
    torch.manual_seed(zlib.crc32(name.encode()))
    spec, weights = Spec.read(folder / case.config), load_weights(folder / case.config)
    spec = replace(spec, n_window=case.window or spec.n_window)
    count = case.prompt + case.generated
    inputs = torch.randn(1, count, *spec.frame_shape)  # as a prompt, a third of it is clamped
    actions = torch.randint(1, len(weights["action_emb.weight"]), (1, count))
    sampler = Sampler(weights, spec, case.steps, case.cfg, case.commit)
    frames = rollout(sampler, inputs, actions, case.prompt)
    tensors = {
        "inputs": inputs[0].permute(0, 2, 3, 1).contiguous(),
        "frames": frames[0].permute(0, 2, 3, 1).contiguous(),
        "actions": actions[0],
    }
    settings = asdict(replace(case, window=spec.n_window))
    save_file(tensors, folder / f"{name}.safetensors", {k: str(v) for k, v in settings.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds golden/: tests/data")
    data = parser.parse_args().data
    if not (data / "golden").is_dir():
        parser.exit(2, f"error: {data}: there is no golden/ in it; give tests/data\n")
    # What exists is kept: PyTorch's random numbers may change, and saved states name their weights.
    for name, spec in MODELS.items():
        if not (data / "oracle" / name).exists():
            write_model(data / "oracle" / name, spec)
    for name, case in CASES.items():
        if not (data / "oracle" / f"{name}.safetensors").exists():
            write_case(data / "oracle", name, case)


if __name__ == "__main__":
    main()
