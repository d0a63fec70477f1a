"""The room, and the measure of recall."""

import subprocess
import sys

import torch
from PIL import Image
from program import PROGRAM, ROOT
from worldgen_train import recall, room

VIEWS = room.Views.trace(16, 16)
EPISODES = [recall.plan_episode(i, 40, VIEWS.shares, room.moves().tolist()) for i in range(40)]


def true_clip(episode, shift=0):
    """With a shift, the last frame has other colours."""
    poses, colours = torch.tensor([episode.poses]), torch.tensor([episode.colours])
    clip = VIEWS.draw(poses, room.PALETTE[colours])[0]
    clip[-1] = VIEWS.draw(poses, room.PALETTE[(colours + shift) % 8])[0, -1]
    return clip


def test_every_pose_looks_different_even_with_one_colour():
    pictures = VIEWS.draw(torch.arange(room.POSES)[None], torch.full((1, 4, 3), 0.55))[0]
    assert pictures.abs().max() <= 1
    assert torch.pdist(pictures.flatten(1)).min() > 2


def test_an_episode_hides_its_wall_for_long_enough_and_ends_facing_it():
    for episode in EPISODES:
        shares = VIEWS.shares[episode.poses, episode.wall]
        assert "0" * 40 in "".join("0" if share == 0 else "1" for share in shares)
        assert shares[episode.before] > 0.25 and shares[-1] > 0.25


def test_only_a_wall_in_its_own_colour_counts():
    def row(clips):
        return recall.score(VIEWS, EPISODES, iter(clips))

    assert row(map(true_clip, EPISODES)).startswith("40 of 40")
    assert row(true_clip(episode, 1) for episode in EPISODES).startswith("0 of 40")
    flat = room.PALETTE[1][None, :, None, None].expand(99, -1, 16, 16)
    assert row([flat] * 40) == "0 of 40 | 0.0% | 100.0% | 100.0% | 40"


def test_a_return_needs_an_earlier_sight_and_a_long_absence():
    in_view = torch.tensor([0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 1, 1], dtype=torch.bool)
    assert room.returns(in_view[None, :, None], 3).flatten().nonzero().tolist() == [[10]]


def test_the_command_scores_and_draws_through_worldgen(train):
    train("--recipe room -o run")
    command = [sys.executable, "-B", "-m", "worldgen_train.recall", "run/config.yaml"]
    command += ["--worldgen", PROGRAM, "--episodes", "3", "--steps", "2"]
    assert "| 0 of 3 |" in subprocess.check_output(command, text=True)
    subprocess.run([*command, "--prompted", "--gif", "a.gif"], check=True)
    assert Image.open("a.gif").size == (256, 272)


def test_the_sample_room_remembers():
    command = [sys.executable, "-B", "-m", "worldgen_train.recall", ROOT / "configs/room.yaml"]
    command += ["--worldgen", PROGRAM, "--episodes", "8"]
    table = subprocess.check_output(command, text=True)
    assert "| 8 of 8 |" in table or "| 7 of 8 |" in table
