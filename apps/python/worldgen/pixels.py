"""Any Gymnasium environment, as the small pictures that a world model learns from."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from worldgen.media import read_frames

Size = tuple[int, int]  # width and height
Crop = tuple[int, int, int, int]  # left, top, width and height


def is_picture(space: spaces.Space[Any]) -> bool:
    """Bytes of [H, W], or of [H, W, C] with up to four channels."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
        return False
    shape = space.shape
    return len(shape) in (2, 3) and min(shape[:2]) >= 8 and (len(shape) == 2 or shape[2] <= 4)


def picture_key(space: spaces.Space[Any]) -> str | None:
    """Of the first picture, if the observations are dicts."""
    parts = space.items() if isinstance(space, spaces.Dict) else ()
    return next((key for key, part in parts if is_picture(part)), None)


def small_frames(frames: NDArray[Any], size: Size, crop: Crop | None) -> NDArray[np.uint8]:
    """[frames, H, W] or [frames, H, W, C] to RGB, cropped and then stretched to `size`."""
    if crop is not None:
        left, top, width, height = crop
        if left + width > frames.shape[2] or top + height > frames.shape[1]:
            raise ValueError(
                f"the crop reaches outside the frames of {frames.shape[2]}x{frames.shape[1]}"
            )
        frames = frames[:, top : top + height, left : left + width]
    frames = frames[..., None] if frames.ndim == 3 else frames
    return read_frames(frames, (size[1], size[0], 3), fit="stretch")


class Pixels(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Observes the environment's own pictures if it has any, and otherwise what it renders."""

    def __init__(self, env: gymnasium.Env[Any, Any], size: Size, crop: Crop | None = None) -> None:
        super().__init__(env)
        self.size, self.crop, self.key = size, crop, picture_key(env.observation_space)
        self.renders = self.key is None and not is_picture(env.observation_space)
        if self.renders and env.render_mode != "rgb_array":
            raise ValueError("the environment has no pictures: it neither observes nor renders any")
        self.observation_space = spaces.Box(0, 255, (size[1], size[0], 3), np.uint8)

    def observation(self, observation: Any) -> NDArray[np.uint8]:
        own = observation if self.key is None else observation[self.key]
        picture = np.asarray(self.env.render() if self.renders else own)
        return small_frames(picture[None], self.size, self.crop)[0]


def make(env_id: str, size: Size = (64, 64), crop: Crop | None = None, **options: Any) -> Pixels:
    """The environment as worldgen-record sees it. The keywords are `gymnasium.make`'s."""
    if env_id not in gymnasium.registry and find_spec("ale_py") is not None:
        import_module("ale_py")  # which registers the Atari games
    env = gymnasium.make(env_id, **options)
    space, modes = env.observation_space, env.metadata.get("render_modes", ())
    if not is_picture(space) and picture_key(space) is None and "rgb_array" in modes:
        env.close()
        env = gymnasium.make(env_id, **options | {"render_mode": "rgb_array"})
    return Pixels(env, size, crop)
