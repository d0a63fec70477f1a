"""Steps, prompts and states, against the program."""

import json
from pathlib import Path

import numpy as np
import pytest
import worldgen
from models import (
    CLIP,
    CPU,
    FAMILIES,
    MATRIX_GAME,
    PICTURE,
    PILOT,
    PONG,
    TINY,
    WAN,
    WAYPOINT,
    display,
    on_cpu,
    play,
    program_bytes,
    program_floats,
    same,
    started,
)
from PIL import Image


@pytest.mark.parametrize("family", FAMILIES)
def test_the_programs_frames_and_states(family):
    model, start, (*first, last) = FAMILIES[family]
    engine = on_cpu(family)
    world = started(engine, 7, **start)
    twin = world.fork()
    frames = play(world, first)
    expected = program_floats(len(frames), first, seed=7, save_state="theirs", **model, **start)
    assert frames.shape[1:] == engine.frame_shape and same(frames, display(expected))
    assert same(play(twin, first, floats=True), expected)

    world.save("ours")
    restored = engine.restore("theirs")
    assert (restored.seed, restored.steps) == (7, 2)
    going_on = world.step(last)
    assert len(going_on) == engine.frames_per_step and same(restored.step(last), going_on)
    script = None if engine.takes_text else [last]
    assert same(program_bytes(len(going_on), script, resume="ours", **model), going_on)


def test_a_bundled_model_takes_names():
    engine = worldgen.Engine("pong", **CPU)
    assert engine.action_names == ["unknown", "stay", "up", "down"] and engine.action_count == 4
    frames = play(engine.world(seed=7), ["up", 3, None])
    assert same(frames, program_bytes(3, ["up", "down", "stay"], seed=7, **PONG))


def test_keywords_are_the_programs_options():
    options = {"window": 3, "steps": 2, "cfg": 1.5, "commit": "clean", "seed": 5}
    engine = worldgen.Engine(**TINY, **CPU, **options)
    assert same(play(engine.world(), [1] * 5), program_bytes(5, [1], **TINY, **options))
    changed = options | {"steps": 3, "seed": 0}
    assert same(play(engine.world(0, steps=3), [1] * 5), program_bytes(5, [1], **TINY, **changed))


def test_numpys_scalars_serve_as_numbers_and_flags(engine):
    frames = engine.world(np.array(3), steps=np.int8(2)).step(np.uint8(1), floats=np.True_)
    assert same(frames, engine.world(3, steps=2).step(1, floats=True))


def test_a_restored_world_takes_new_settings(engine):
    world = engine.world(1)
    world.step(2)
    world.save("state")
    expected = program_bytes(2, [1], resume="state", seed=6, steps=1, **TINY)
    assert same(play(engine.restore("state", seed=6, steps=1), [1, 1]), expected)


def test_a_state_from_the_middle_of_a_step_has_leftover_frames():
    program_bytes(1, ["W"], save_state="state", **WAYPOINT)
    engine = on_cpu("waypoint")
    assert same(engine.restore("state").leftover_frames, engine.world().step("W")[1:])


def test_prompts_from_files_and_arrays(engine):
    clip = np.load(CLIP)
    Path("actions.txt").write_text("\n".join(["2"] * len(clip)))
    expected = program_bytes(2, [1], prompt=CLIP, prompt_actions=2, **TINY)
    for frames, actions in [
        (CLIP, "2"),
        (str(CLIP), Path("actions.txt")),
        (clip, np.full(len(clip), 2)),
        (np.asfortranarray(clip, np.float64), [2]),
        (list(clip), "actions.txt"),
    ]:
        world = engine.world()
        world.prompt(frames, actions)
        assert world.steps == 0 and same(play(world, [1, 1]), expected)


def test_a_picture_is_fitted_as_in_the_program(engine):
    expected = program_bytes(1, [1], prompt=PICTURE, fit="pad", **TINY)
    with Image.open(PICTURE) as image:
        for picture in (PICTURE, image, np.array(image)):
            world = engine.world()
            world.prompt(picture, fit="pad")
            assert same(world.step(1), expected)


@pytest.mark.parametrize("part", ["1:3", (1, 3), range(1, 3), slice(1, 3)])
def test_part_of_a_prompt(engine, part):
    world = engine.world()
    world.prompt(CLIP, prompt_range=part)
    assert same(world.step(1), started(engine, prompt=np.load(CLIP)[1:3]).step(1))


@pytest.mark.filterwarnings("ignore:.*is stretched")
@pytest.mark.parametrize("family", ["waypoint", "matrix-game"])
def test_an_array_prompts_a_model_with_an_autoencoder(family):
    with Image.open(PICTURE) as image:
        frames = started(on_cpu(family), prompt=np.array(image)).step("W")
    assert same(frames, program_bytes(len(frames), ["W"], prompt=PICTURE, **FAMILIES[family][0]))


def test_the_programs_warnings_are_pythons(engine):
    with pytest.warns(UserWarning, match="1 frame, but its script has 5"):
        engine.world().prompt(PICTURE, "1*5", fit="crop")


def test_a_text_and_then_another():
    world = on_cpu("wan").world(3, text="fox")
    first = play(world, [None, None])
    world.set_text("río")
    expected = program_bytes(13, seed=3, text=["fox", "río"], switch_at=5, **WAN)
    assert same(np.concatenate([first, play(world, [None, None])]), expected)


def test_keys_and_mouse_as_a_dict():
    world = on_cpu("waypoint").world()
    frames = world.fork().step({"buttons": ["W"], "mouse": np.array([12.0, 0])})
    assert same(frames, world.fork().step("W+mouse(12,0)")) and not same(frames, world.step("W"))


def test_an_action_for_each_frame():
    actions = ["W"] * 4 + [{"keyboard": [0, 0, 0, 1], "mouse": [0, 0.1]}] * 5
    Path("actions.json").write_text(json.dumps(actions))
    expected = program_bytes(
        9, ["actions.json"], actions_per="frame", prompt=PICTURE, **MATRIX_GAME
    )
    assert same(started(on_cpu("matrix-game"), prompt=PICTURE).step(actions), expected)


def test_vectors_as_arrays():
    engine = on_cpu("vectors")
    assert (engine.action_low, engine.action_high) == ([-1, 0], [1, 2])
    frames = engine.step(engine.world().fork(2), np.array([[0.5, 1], [0, 0]]))
    assert same(frames[0], engine.world().step("(0.5,1)")) and not same(*frames)


def test_a_pilot_chooses_where_there_is_no_action(engine):
    world = engine.world(pilot=PILOT, temperature=1.5)
    assert same(play(world, [None] * 4), program_bytes(4, pilot=PILOT, temperature=1.5, **TINY))
    assert world.pilot_action in (1, 2, 3)
    world.step(0)
    assert world.pilot_action is None


def test_a_batch_gives_what_each_world_gets_alone(engine):
    worlds = [engine.world(), engine.world(cfg=2), engine.world(1, steps=2)]
    worlds[2].step(3)
    alone = [world.fork() for world in worlds]
    for _ in range(6):
        frames = engine.step(worlds, np.array([1, 2, 3]))
        assert same(frames, np.stack([world.step(i + 1) for i, world in enumerate(alone)]))


def test_last_frames_let_new_worlds_step_with_old_ones():
    engine = on_cpu("wan")
    new, old = engine.world(text="fox").fork(2)
    old.step()
    with pytest.raises(ValueError, match="would make 1 and 4 frames"):
        engine.step([new, old])
    expected = np.stack([world.fork().step(floats=True)[-1] for world in (new, old)])
    assert same(engine.step([new, old], floats=True, last_frame=True), expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_reset_world_is_as_new(family):
    _, start, actions = FAMILIES[family]
    world = started(on_cpu(family), 1, **start)
    expected = world.fork(seed=2).step(actions[0])
    world.step(actions[1])
    world.reset(seed=2)
    assert world.steps == 0 and same(world.step(actions[0]), expected)
