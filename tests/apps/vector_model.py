"""A tiny model whose action is a vector of two numbers, and which has a reward head."""

import json
import shutil
from pathlib import Path

import numpy as np
from program import call
from tensor_files import read_tensors, write_tensors

VECTOR = "--config ../vector/config.yaml"


def make_vector_model(low=(-1, 0), high=(1, 2), end_logit=-30):
    """Its weights are random, but for the bounds and how sure it is that an episode ends."""
    model = {"model_id": "dit", "height": 12, "width": 12, "patch_size": 4, "d_model": 16}
    model |= {"n_heads": 2, "n_blocks": 1, "n_window": 4}
    model |= {"action_dim": len(low), "reward_head": True}
    Path("../vector.yaml").write_text(json.dumps({"model": model}))
    shutil.rmtree("../vector", ignore_errors=True)
    call("convert", "--config", "../vector.yaml", "--random-weights", "-o", "../vector")
    path = "../vector/model.safetensors"
    tensors = read_tensors(path)
    tensors["action_vector.low"], tensors["action_vector.high"] = np.float32([low, high])
    tensors["reward_head.bias"] = np.float32([0, end_logit])
    tensors["reward_head.moments"] = np.float32([3, 2])
    write_tensors(path, tensors)
