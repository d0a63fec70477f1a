"""convert and inspect."""

import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
from program import GOLDEN, ROOT, call, contents, inspect, limited, run


@pytest.mark.parametrize("case", ["dit-guided-run-folder", "dforce-norm-first-video-rope"])
def test_a_converted_model_is_the_same_model(case):
    source = GOLDEN / case / "config.yaml"
    call("convert", "--config", source, "-o", "new/folder")
    assert inspect("new/folder/config.yaml")["fingerprint"] == inspect(source)["fingerprint"]
    original = inspect(source.parent / inspect(source)["checkpoint"])["tensors"]
    assert all(tensor in original for tensor in inspect("new/folder/model.safetensors")["tensors"])
    run("--frames 4 -o a.npy --config", source)
    run("--frames 4 -o b.npy --config new/folder/config.yaml")
    assert np.array_equal(np.load("a.npy"), np.load("b.npy"))


def test_convert_replaces_only_its_own_earlier_result():
    convert = ("convert", "--config", "../model/config.yaml", "-o")
    before = contents("../model")
    assert "being converted" in call(*convert, "../model/.", status=2)
    assert contents("../model") == before

    call(*convert, "out")
    call(*convert, "out")
    assert "being converted" in call(
        "convert", "--config", "out/config.yaml", "-o", "out", status=2
    )
    Path("out/config.yaml").write_text("mine")
    before = contents()
    assert "not written by convert" in call(*convert, "out", status=2)
    assert contents() == before


def test_convert_leaves_nothing_when_a_write_fails():
    limit = limited(resource.RLIMIT_FSIZE, 10_000)
    call("convert", "--config", "../model/config.yaml", "-o", "new/folder", status=1, **limit)
    assert not list(Path().iterdir())


def test_inspect_tells_the_kinds_apart_by_content():
    fixtures = ROOT / "tests/data/input"
    checkpoint = inspect(shutil.copy(fixtures / "protocol2.pt", "a"))
    assert (checkpoint["tensor_count"], checkpoint["elements"]) == (11, 55)
    assert {"name": "turned", "dtype": "F32", "shape": [3, 2]} in checkpoint["tensors"]
    assert "optimizer" in call("inspect", "a")

    state = inspect(shutil.copy(fixtures / "rotated-v1.state", "b"))
    assert (state["kind"], state["key_form"], state["steps_generated"]) == ("state", "rotated", 5)
    assert state["fingerprint"] == inspect("../model/config.yaml")["fingerprint"]

    config = inspect(shutil.copy("../model/config.yaml", "c"))
    assert (config["kind"], config["weights_found"]) == ("config", False)
    assert "no such file" in call("inspect", "d", status=2)
