"""Training clips from the .npz episodes of a real environment."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldgen_train.footage import Recording, check_memory, fitted, footage_files
from worldgen_train.package import worldgen_module
from worldgen_train.sources import Clips
from worldgen_train.spec import Spec


@dataclass(frozen=True)
class EpisodeRecording(Recording):
    """Each frame has the action and the reward that led to it. The first has zeros."""

    rewards: Tensor  # [F]
    terminated: bool  # at its last frame
    action_count: int
    bounds: Tensor | None  # [2, dim]: the environment's, of a vector; they may be infinite


def episode_files(path: Path) -> list[Path]:
    """A folder with footage of another kind has none, as its .npz files hold something else."""
    if not path.exists() or (path.is_dir() and footage_files(path)):
        return []
    return worldgen_module("episodes").episode_files(path)


def model_entries(episode: Any) -> dict[str, Any]:
    """The keys of the model that an episode decides."""
    dim = episode.actions.shape[1] if episode.actions.ndim == 2 else 0
    return {"action_dim": dim, "reward_head": episode.rewards is not None}


def first_entries(path: Path) -> dict[str, Any]:
    return model_entries(worldgen_module("episodes").read_episode(episode_files(path)[0]))


def read_episode(file: Path, spec: Spec) -> EpisodeRecording:
    episode = worldgen_module("episodes").read_episode(file)
    entries = model_entries(episode)
    if entries["action_dim"] != spec.action_dim:
        found, wanted = (
            f"vectors of {n}" if n else "ids" for n in (entries["action_dim"], spec.action_dim)
        )
        raise ValueError(f"{file}: its actions are {found}, but the model's are {wanted}")
    if spec.reward_head and not entries["reward_head"]:
        raise ValueError(f"{file}: has no rewards; to train without, give --set reward_head=false")
    rewards = np.zeros(len(episode.actions)) if episode.rewards is None else episode.rewards
    bounds = episode.action_low, episode.action_high
    return EpisodeRecording(
        fitted(file, episode.observations, spec),
        torch.from_numpy(episode.frame_actions),
        torch.from_numpy(np.insert(rewards, 0, 0).astype(np.float32)),
        episode.terminated is not None and bool(episode.terminated.any()),
        episode.action_count or 0,
        None if bounds[0] is None or bounds[1] is None else torch.from_numpy(np.stack(bounds)),
    )


def read_episodes(path: Path, spec: Spec) -> list[EpisodeRecording]:
    episodes, frames = [], 0
    for file in episode_files(path):
        episodes.append(read_episode(file, spec))
        frames += len(episodes[-1].frames)
        check_memory(path, 2 * frames, spec)  # Episodes joins them into a second copy
    return episodes


class Episodes:
    """A clip starts at any step. Where its episode ends first, the rest of it is marked unused.

    Short episodes and their endings are therefore as frequent in the clips as in the environment.
    """

    fact_count = 0

    def __init__(
        self, episodes: list[EpisodeRecording], batch: int, frames: int, device: str
    ) -> None:
        self.recordings, self.batch, self.length, self.device = episodes, batch, frames, device
        self.frames = torch.cat([each.frames for each in episodes])
        self.actions = torch.cat([each.actions for each in episodes])
        self.rewards = torch.cat([each.rewards for each in episodes])
        lengths = torch.tensor([len(each.frames) for each in episodes])
        index = torch.arange(len(self.frames))
        self.last = (lengths.cumsum(0) - 1).repeat_interleave(lengths)  # of each frame's episode
        self.follows_action = index > self.last + 1 - lengths.repeat_interleave(lengths)
        terminated = torch.tensor([each.terminated for each in episodes])
        self.ends = (index == self.last) & terminated.repeat_interleave(lengths)
        self.starts = index[index < self.last]
        if len(self.starts) == 0:
            raise ValueError("the episodes have no steps")
        played = 1 if self.actions.ndim == 2 else 1 + int(self.actions.max())
        self.action_count = max(played, *(each.action_count for each in episodes))

    def bounds(self) -> Tensor:
        """[2, dim]: the environment's where it has them, or else those of the actions played."""
        played = torch.stack(self.actions[self.follows_action].aminmax(dim=0))
        stated = self.recordings[0].bounds
        return played if stated is None else torch.where(stated.abs() < 1e30, stated, played)

    def reward_moments(self) -> Tensor:
        deviation, mean = torch.std_mean(self.rewards[self.follows_action], correction=0)
        return torch.stack((mean, deviation if deviation > 0 else torch.ones(())))

    def sample(self) -> Clips:
        first = self.starts[torch.randint(len(self.starts), (self.batch, 1))]
        wanted = first + torch.arange(self.length)
        index = torch.minimum(wanted, self.last[first])
        used = wanted == index
        return Clips(
            self.frames[index].to(self.device) / 127.5 - 1,
            self.actions[index].to(self.device),
            used=used.to(self.device),
            outcomes=torch.stack(
                (self.rewards[index], self.ends[index], used & self.follows_action[index]), -1
            ).to(self.device),
        )
