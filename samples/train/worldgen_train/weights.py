"""State dicts: untrained ones, and those in checkpoints."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from worldgen_train.dit import STEM, STEM_GROUPS, Weights, head_norm_names
from worldgen_train.spec import Spec, model_section

INITIAL_DECAY_LOGIT = 4.0  # a state keeps 99.9% of itself a frame
INITIAL_END_LOGIT = -4.0
# Facts of the data, which are neither learned nor rounded.
DATA_TENSORS = ("action_vector.low", "action_vector.high", "reward_head.moments")


def sinusoids(positions: int, dim: int, base: float) -> tuple[Tensor, Tensor]:
    frequencies = torch.exp(-math.log(base) * torch.arange(0, dim, 2) / dim)
    angles = torch.arange(positions)[:, None] * frequencies
    return angles.sin(), angles.cos()


def initial_weights(spec: Spec, n_actions: int = 4) -> Weights:
    """Untrained weights. The stem has group norms if its width allows."""
    if spec.rope_type == "vid":
        raise ValueError("untrained weights exist for every rope_type but `vid`")
    d, half, p = spec.d_model, spec.d_model // 2, spec.patch_size
    w = {
        "registers": torch.randn(1, d) * d**-0.5,
        "action_emb.weight": torch.randn(1 if spec.action_dim else n_actions, d),
    }

    def add_layer(name: str, *shape: int) -> None:
        w[name + ".weight"] = torch.randn(shape) * (3 * math.prod(shape[1:])) ** -0.5
        w[name + ".bias"] = torch.zeros(shape[0])

    def add_norm(name: str, width: int, gain: float = 1.0) -> None:
        rms = spec.model_id == "dit" and not name.startswith(STEM)
        w[name + (".w" if rms else ".weight")] = torch.full((width,), gain)
        if not rms:
            w[name + ".bias"] = torch.zeros(width)

    def add_attention(name: str) -> None:
        if spec.model_id == "dit":
            add_layer(name + "QKV", 3 * d, d)
            add_layer(name + "O", d, d)
            return
        for part in "QKV":
            w[f"{name}W_{part}"] = torch.randn(spec.n_heads, d, spec.d_head) * (3 * d) ** -0.5
            w[f"{name}b_{part}"] = torch.zeros(spec.n_heads, spec.d_head)
        w[name + "W_O"] = torch.randn(spec.n_heads, spec.d_head, d) * (3 * d) ** -0.5
        w[name + "b_O"] = torch.zeros(d)

    def add_retention(name: str) -> None:
        add_layer(name + "QKVG", 4 * d, d)
        add_layer(name + "O", d, d)
        add_layer(name + "decay", spec.n_heads, d)
        w[name + "decay.bias"] += INITIAL_DECAY_LOGIT

    if spec.stem == "conv":
        grouped = half % STEM_GROUPS == 0
        for conv, channels in ((0, spec.in_channels), (3 if grouped else 2, half)):
            add_layer(f"{STEM}{conv}", half, channels, 5, 5)
            if grouped:
                add_norm(f"{STEM}{conv + 2}", half)
    add_layer("patch.x_embedder", d, (half if spec.stem == "conv" else spec.in_channels) * p * p)
    if spec.has_position_table:
        w["patch.positions"] = 0.3 * torch.randn(spec.tokens - 1, d)
    add_norm("norm", d)
    add_layer("unpatch.unpatch", spec.in_channels * p * p, d)
    add_layer("time_emb_mixer", d, d)
    add_layer("modulation.1", 2 * d, d)
    serial = spec.block == "serial"
    for layer in range(spec.n_blocks):
        b, retains = f"blocks.{layer}.", layer in spec.retention_layers
        if retains:
            add_retention(b + "retention.")
        else:
            add_attention(b + "selfattn.")
        add_layer(b + "modulation.1", (6 if serial else 4) * d, d)
        add_layer(b + "geglu.up_proj", 4 * d, d)
        add_layer(b + "geglu.up_gate", 4 * d, d)
        add_layer(b + "geglu.down", d, 4 * d)
        for name in ("norm1", "norm2") if serial else ("norm1",):
            add_norm(b + name, d)
        for name in () if retains else head_norm_names(spec):
            # Either way, logits start with a deviation of d_head ** 0.25.
            add_norm(b + name, spec.d_head, spec.d_head**-0.125 * spec.logit_scale**-0.5)
    if spec.action_dim:
        w["action_vector.low"], w["action_vector.high"] = torch.tensor([[-1.0], [1.0]]).repeat(
            1, spec.action_dim
        )
        add_layer("action_vector.embed", d, spec.action_dim)
        add_layer("action_vector.mix", d, d)
        add_layer("action_vector.out", d, d)
    if spec.reward_head:
        add_layer("reward_head", 2, d)
        w["reward_head.bias"][1] = INITIAL_END_LOGIT
        w["reward_head.moments"] = torch.tensor([0.0, 1.0])
    w["time_emb.pe"] = torch.stack(sinusoids(spec.T, d, 1e4), -1).flatten(-2)
    if not spec.stores_rotation:
        return w
    sin, cos = sinusoids(spec.n_window * spec.tokens, spec.d_head, spec.C)
    for name, table in (("sins", sin), ("coss", cos)):
        w["rope_seq." + name] = table.repeat_interleave(2, -1)[None, :, None]
    return w


def load_weights(config: Path, section: str = Spec.SECTION) -> Weights:
    """The checkpoint file that a config names, in fp32."""
    return read_state_dict(config.parent / model_section(config, section)["checkpoint"])


def read_state_dict(path: Path) -> Weights:
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file  # only here: the baselines need PyTorch alone

        stored: Any = load_file(path)
    else:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    return {
        name.removeprefix("_orig_mod."): tensor.float() if tensor.is_floating_point() else tensor
        for name, tensor in stored.get("model", stored).items()
    }
