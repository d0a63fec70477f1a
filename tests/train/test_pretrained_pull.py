"""`worldgen pull` with the real client and the real hub, which has FLAN-T5."""

import json
import os
import sys
from pathlib import Path

import pytest
from program import call, inspect

pytestmark = pytest.mark.skipif(
    "WORLDGEN_RELEASE" not in os.environ, reason="downloads 300 MB; in --release only"
)

NAME = "google/flan-t5-small"


def test_the_real_client_fills_a_cache_that_inspect_reads(tmp_path, monkeypatch):
    from huggingface_hub import try_to_load_from_cache

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    assert f"`worldgen pull {NAME}`" in call("inspect", NAME, status=2)

    files = json.loads(call("pull", NAME, "--json", "--quiet"))["files"]
    names = ["config.json", "model.safetensors"]  # and not the same weights in other formats
    assert files == [try_to_load_from_cache(NAME, name, tmp_path / "hub") for name in names]
    assert sorted(os.listdir(Path(files[0]).parent)) == names
    found = inspect(NAME)
    assert (found["file"], found["elements"]) == (files[1], 76_961_152)

    call("pull", NAME, "--file", "tokenizer.json")
    assert try_to_load_from_cache(NAME, "tokenizer.json", tmp_path / "hub")
    assert "could not download" in call("pull", NAME, "--file", "absent.pt", status=1)
