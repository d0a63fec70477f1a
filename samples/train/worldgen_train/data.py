"""Chooses and opens the source of a run's clips."""

import sys
from pathlib import Path

from worldgen_train.episodes import EpisodeRecording, Episodes, read_episodes
from worldgen_train.footage import Footage, Recording, read_recordings
from worldgen_train.pilot import PilotSpec
from worldgen_train.recipes import Recipe
from worldgen_train.sources import Source


def open_data(path: Path, recipe: Recipe, names: list[str], device: str) -> Footage | Episodes:
    spec, clips = recipe.spec, (recipe.batch, recipe.clip_frames, device)
    if not path.exists():
        raise ValueError(f"{path}: does not exist")
    episodes = read_episodes(path, spec)
    if spec.reward_head and not episodes:
        raise ValueError(f"{path}: reward_head needs .npz episodes, which have rewards")
    recordings: list[Recording] = [*episodes] if episodes else read_recordings(path, spec, names)
    is_whole = not episodes or isinstance(spec, PilotSpec)
    opened = Footage(recordings, *clips) if is_whole else Episodes(episodes, *clips)
    if short := sum(len(each.frames) < recipe.clip_frames for each in recordings):
        effect = "are left out" if is_whole else "fill only part of one"
        print(f"warning: {short} recordings are shorter than a clip, and {effect}", file=sys.stderr)
    if names and opened.action_count > len(names):
        raise ValueError(f"--action-names has no name for action {opened.action_count - 1}")
    opened.action_count = max(opened.action_count, len(names))
    return opened


def identity(source: Source) -> str:
    """What a resumed run must share with the one before. Episodes may be added to."""
    if not isinstance(source, Footage | Episodes):
        return "game"
    if isinstance(source, Episodes) or isinstance(source.recordings[0], EpisodeRecording):
        return f"episodes of {source.action_count} actions"
    return f"footage {source.checksum:08x} of {source.action_count} actions"


def sample_source(source: Source, recipe: Recipe, frames: int, device: str) -> Source:
    """Clips of the sample's length, whatever that of the training clips."""
    if isinstance(source, Footage | Episodes):
        longest = max(len(recording.frames) for recording in source.recordings)
        if longest < frames:
            print(f"the sample has {longest} frames, as the longest recording", file=sys.stderr)
        return Footage([*source.recordings], 1, min(frames, longest), device)
    assert recipe.game is not None
    return recipe.game(recipe.spec, 1, max(frames, recipe.clip_frames), device, episodes=1)
