"""Configs, jobs and action files as editors and spreadsheets save them."""

import re
from pathlib import Path

import numpy as np
import pytest
from program import TINY, refused, render, run

SETTINGS = "sampling:\n  steps: 2\n  cfg: 1.5\nactions:\n  names: [none, stay, up, down]\n"
JOBS = "config: ../model/saved.yaml\njobs:\n- output: a.npy\n  frames: 3\n  actions: moves\n"
TABLE = "frame,action\n0,up\n1,down\n2,stay\n"


def upper_keys(text):
    if text == TABLE:
        return text.upper().encode()
    return re.sub(r"\w+:", lambda key: key[0].upper(), text).encode()


FORMS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a BOM": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: f"# Spiel für zwei\n{text}".encode("cp1252"),
    "blank lines": lambda text: f"\n{text}".replace("\n", "\n \n").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0").encode(),
    "letter case": upper_keys,
    "semicolons": lambda text: (text.replace(",", ";") if text == TABLE else text).encode(),
    "tabs": lambda text: (text.replace(",", "\t") if text == TABLE else text).encode(),
    "title": lambda text: (("Pong, take 2\n" if text == TABLE else "# Pong\n") + text).encode(),
}


def config_text():
    return f"{Path('../model/config.yaml').read_text()}\n{SETTINGS}"


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_frames(form):
    for name, text in {"../model/saved.yaml": config_text(), "j": JOBS, "moves": TABLE}.items():
        Path(name).write_bytes(FORMS[form](text))
    assert run("batch j --quiet").stderr == ""
    assert np.array_equal(
        np.load("a.npy"), render("--frames 3 --steps 2 --cfg 1.5 --actions 2,3,1")
    )


@pytest.mark.parametrize("title", ["My settings", "Pong - take 2"])
@pytest.mark.parametrize("words", ["--frames 1 --config f", "batch f"])
def test_a_bare_title_above_yaml_is_named(words, title):
    Path("f").write_text(f"{title}\n\n{JOBS if 'batch' in words else config_text()}")
    assert "start a title with '#'" in refused(words)


@pytest.mark.parametrize("name", ["at 9.41\u202fAM", "ภาพ\u200bแรก", "pipe:0 50% мир"])
def test_a_name_in_a_jobs_file_is_kept_whole(name):
    Path(f"{name}.txt").write_text("2")
    job = f'jobs: [{{output: "{name}.npy", actions: "{name}.txt", frames: 2}}]'
    Path("j").write_text(job, encoding="utf-16")
    run(f"batch j {TINY}")
    assert np.array_equal(np.load(f"{name}.npy"), render("--frames 2 --actions 2"))
