"""The shape of a toy-wm model, and the files that describe one."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Spec:
    """The `model:` section of a config file. The defaults are the published `dit` shape."""

    model_id: str = "dit"
    width: int = 24
    height: int = 24
    in_channels: int = 3
    patch_size: int = 3
    d_model: int = 320
    n_heads: int = 20
    n_blocks: int = 8
    n_window: int = 30
    T: int = 1000
    C: int = 5000
    rope_type: str = "rope"
    ln_first: bool = False

    @classmethod
    def read(cls, config: Path) -> "Spec":
        section = model_section(config)
        return cls(**{f.name: section[f.name] for f in fields(cls) if f.name in section})

    @property
    def grid(self) -> tuple[int, int]:
        return self.height // self.patch_size, self.width // self.patch_size

    @property
    def tokens(self) -> int:
        return self.grid[0] * self.grid[1] + 1

    @property
    def d_head(self) -> int:
        return self.d_model // self.n_heads

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        return self.in_channels, self.height, self.width


def model_section(config: Path) -> dict[str, Any]:
    import yaml  # only here, so that the model runs where PyTorch alone is installed

    try:
        document = yaml.safe_load(config.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{config}: not valid YAML: {error}") from error
    if not isinstance(document, dict) or not isinstance(document.get("model"), dict):
        raise ValueError(f"{config}: there is no `model:` section")
    return dict(document["model"])
