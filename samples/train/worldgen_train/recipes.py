"""How each sample model is trained, and a starting point for other footage."""

from dataclasses import dataclass, field, replace
from typing import Any

from worldgen_train import room
from worldgen_train.pilot import PilotSpec
from worldgen_train.sources import PongGame, RoomGame
from worldgen_train.spec import Spec


@dataclass(frozen=True)
class Recipe:
    spec: Spec
    game: type[PongGame | RoomGame] | None = None
    sections: dict[str, Any] = field(default_factory=dict)  # of the config, beside `model:`
    steps: int = 10_000
    batch: int = 32
    clip_frames: int = 30
    matrix_rate: float = 0.012  # Muon's, for the blocks' matrices
    other_rate: float = 1.2e-3  # AdamW's, for the rest
    # Noise levels are logit-normal, but some frames are clean, as prompts are, and some are pure
    # noise, where sampling starts.
    noise_centre: float = 0.4
    clean_share: tuple[float, float] = (0.0, 0.75)  # the range over clips
    blind_share: float = 0.15
    # Of clips whose last frame is pure noise and whose others are clean, as in a one-step rollout.
    next_frame_share: float = 0.0
    action_dropout: float = 0.12  # to action 0, for guidance
    recall_weight: float = 0.0  # extra, of Clips.recalled
    # Of a linear probe that reads Clips.facts from every token. Returning walls are rare, and this
    # asks for memory in each frame. The probe is not part of the model.
    fact_weight: float = 0.0
    # How much the inputs are blurred, faded and tinted, as a rollout's own frames may be. The
    # model learns to undo that, so its errors do not pile up.
    wear: float = 0.0
    # The share of the inputs' patches that come from another clip. Without them, a rollout that
    # loses part of a thing, or gains a ghost of one, keeps it that way.
    stray_patches: float = 0.0
    motion_weight: float = 0.0  # extra, of the pixels that differ from the frame before
    outcome_weight: float = 0.02  # of the reward head's loss, beside that of the frames


PONG = Recipe(
    Spec(width=32, height=32, patch_size=4, d_model=192, n_heads=6, n_blocks=6),
    PongGame,
    {
        "actions": {
            "names": ["unknown", "stay", "up", "down"],
            "keys": {"ArrowUp": "up", "KeyW": "up", "ArrowDown": "down", "KeyS": "down"},
            "default": "stay*6, up*16, stay*4, down*18, stay*4, up*13, stay",
        }
    },
)

# A patch has more values than a token, so tokens could not carry the noise in a velocity.
LARGE_PATCHES = Spec(
    width=64,
    height=64,
    patch_size=8,
    d_model=128,
    n_heads=4,
    n_blocks=6,
    n_window=8,
    stem="linear",
    prediction="frame",
    scale_logits=True,
)

ROOM = Recipe(
    replace(LARGE_PATCHES, retention_layers=(2, 4)),
    RoomGame,
    {
        "sampling": {"steps": 4, "commit": "clean"},
        "output": {"fps": 5},
        "actions": {
            "names": list(room.ACTIONS),
            "keys": {
                **{"ArrowLeft": "left", "ArrowRight": "right", "KeyA": "left", "KeyD": "right"},
                **{"ArrowUp": "forward", "ArrowDown": "back", "KeyW": "forward", "KeyS": "back"},
            },
            "default": "stay*2, right*12, forward, stay*20, back*2, stay*20, left*12, stay",
        },
    },
    steps=4000,
    batch=8,
    clip_frames=64,
    other_rate=3e-3,
    noise_centre=1.2,
    clean_share=(0.5, 0.8),
    blind_share=0.2,
    action_dropout=0.0,
    recall_weight=5.0,
    fact_weight=0.1,
    wear=1.0,
)

FOOTAGE = Recipe(
    replace(LARGE_PATCHES, d_model=256, n_heads=8, n_window=16),
    sections={"sampling": {"steps": 4, "commit": "clean"}},
    batch=16,
    clip_frames=16,
    action_dropout=0.0,  # in a user's footage, action 0 may be a real one
)

# One pass predicts a frame, which suits an environment whose next frame follows from the last few.
SMALL = Recipe(
    replace(LARGE_PATCHES, width=32, height=32, d_model=64, n_heads=2, n_blocks=3, n_window=4),
    sections={"sampling": {"steps": 1, "commit": "clean"}},
    steps=4000,
    batch=16,
    clip_frames=4,
    other_rate=3e-3,
    clean_share=(0.6, 0.6),
    blind_share=0.4,
    next_frame_share=0.9,
    action_dropout=0.0,
    wear=0.2,
    stray_patches=0.03,
    motion_weight=4.0,
)

PONG_PILOT = Recipe(
    PilotSpec(width=32, height=32, patch_size=8, rope_type="neox", rope_dim=16),
    PongGame,
    steps=2500,
    batch=96,
    other_rate=4e-3,
    wear=0.5,
)

PILOT = replace(PONG_PILOT, spec=PilotSpec(d_model=128, n_heads=4), game=None)

RECIPES = {
    "pong": PONG,
    "room": ROOM,
    "room-twin": replace(ROOM, spec=LARGE_PATCHES),
    "footage": FOOTAGE,
    "small": SMALL,
    "pong-pilot": PONG_PILOT,
    "pilot": PILOT,
}
