"""Video world models as arrays, forks and a Gymnasium environment.

engine = worldgen.Engine("pong")
world = engine.world(seed=7)
frames = world.step("up")  # uint8 [frames, H, W, C]
"""

from importlib.util import find_spec

from worldgen._native import version as __version__
from worldgen.engine import Engine
from worldgen.episodes import Episode, read_episodes
from worldgen.media import read_actions, read_frames, save_video
from worldgen.world import World

__all__ = [
    "Engine",
    "Episode",
    "World",
    "__version__",
    "read_actions",
    "read_episodes",
    "read_frames",
    "save_video",
]

if find_spec("gymnasium") is not None:
    import gymnasium

    gymnasium.register(
        "worldgen/World-v0",
        entry_point="worldgen.env:WorldEnv",
        vector_entry_point="worldgen.env:WorldVectorEnv",
    )
