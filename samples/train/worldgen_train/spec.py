"""The shape of a toy-wm model, and the files that describe one."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, TypeVar

CHOICES = {
    "model_id": ("dit", "dit_dforce"),
    "rope_type": ("rope", "learn", "vid", "neox", "alibi"),
    "stem": ("conv", "linear"),
    "block": ("serial", "parallel"),
    "prediction": ("velocity", "frame"),
    "retention_mask": ("open", "causal"),
}
SIZE_LIMITS = {
    "width": 2048,
    "height": 2048,
    "in_channels": 256,
    "patch_size": 64,
    "d_model": 8192,
    "n_heads": 1024,
    "n_blocks": 256,
    "n_window": 4096,
    "T": 100_000,
}
IGNORED_KEYS = ("checkpoint", "nocompile", "use_flex")

AnySpec = TypeVar("AnySpec", bound="Spec")


@dataclass(frozen=True)
class Spec:
    """The `model:` section of a config file. The defaults are the published `dit` shape."""

    SECTION: ClassVar[str] = "model"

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
    C: float = 5000
    rope_type: str = "rope"
    ln_first: bool = False
    # worldgen's own options; see docs/models.md.
    rope_dim: int = 0  # the whole head
    stem: str = "conv"
    block: str = "serial"
    prediction: str = "velocity"
    scale_logits: bool = False
    sink_frames: int = 0
    prefix_frames: int = 0
    retention_layers: tuple[int, ...] = ()
    retention_mask: str = "open"
    action_dim: int = 0  # of an action that is a vector
    reward_head: bool = False

    @classmethod
    def keys(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def read(cls: type[AnySpec], config: Path) -> AnySpec:
        section = model_section(config, cls.SECTION)
        if section.pop("bidirectional", False):
            raise ValueError(f"{config}: a bidirectional model cannot generate frame by frame")
        try:
            return cls().changed({k: v for k, v in section.items() if k not in IGNORED_KEYS})
        except ValueError as error:
            raise ValueError(f"{config}: {error}") from error

    def changed(self: AnySpec, entries: Mapping[str, Any]) -> AnySpec:
        """With these config entries. Raises ValueError for a shape that worldgen would refuse."""
        names = {folded(name): name for name in self.keys()}
        values = {}
        for key, value in entries.items():
            if folded(key) not in names:
                near = get_close_matches(folded(key), names, 1)
                hint = f"; did you mean {names[near[0]]}?" if near else ""
                raise ValueError(f"the {self.SECTION} has no key {key!r}{hint}")
            name = names[folded(key)]
            values[name] = typed_entry(name, value, type(getattr(type(self), name)))
        spec = replace(self, **values)
        spec.check()
        return spec

    def check(self) -> None:
        for name, most in SIZE_LIMITS.items():
            if not 1 <= getattr(self, name) <= most:
                raise ValueError(f"{name} is {getattr(self, name)}; it must be 1 to {most}")
        rules = {
            "width and height must be multiples of patch_size": (
                self.width % self.patch_size == self.height % self.patch_size == 0
            ),
            "d_model must be n_heads times an even number": self.d_model % (2 * self.n_heads) == 0,
            "C must be above 0": self.C > 0,
            "rope_dim must be even, and at most the head size": (
                self.rope_dim in range(0, self.d_head + 1, 2)
            ),
            "rope_dim needs rope_type rope or neox": (
                self.rope_dim == 0 or self.rope_type in ("rope", "neox")
            ),
            "sink_frames must be 0 to n_window - 1": 0 <= self.sink_frames < self.n_window,
            "action_dim must be 0 to 256": 0 <= self.action_dim <= 256,
            "prefix_frames must be 0 to n_window": 0 <= self.prefix_frames <= self.n_window,
            "retention_layers must name blocks from 0 to n_blocks - 1, once each": (
                len(set(self.retention_layers) & set(range(self.n_blocks)))
                == len(self.retention_layers)
            ),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)

    def entries(self) -> dict[str, Any]:
        """For a config file. Our own options appear only where they are used."""
        names = self.keys()
        own = names[names.index("rope_dim") :]
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in vars(self).items()
            if name not in own or value != getattr(Spec, name)
        }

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

    @property
    def logit_scale(self) -> float:
        return self.d_head**-0.5 if self.scale_logits else 1.0

    @property
    def norms_first(self) -> bool:
        return self.model_id == "dit" or self.ln_first

    @property
    def stores_rotation(self) -> bool:
        """Whether the checkpoint has rotation tables. Otherwise they follow from the config."""
        return self.rope_type in ("rope", "learn", "vid") and self.rope_dim == 0

    @property
    def has_position_table(self) -> bool:
        return self.stem == "linear" or self.rope_type == "alibi"


def folded(word: object) -> str:
    """The spelling in which worldgen compares keys and fixed words."""
    return str(word).lower().replace("-", "_")


def typed_entry(name: str, value: Any, kind: type) -> Any:
    if name in CHOICES:
        if folded(value) not in CHOICES[name]:
            raise ValueError(f"{name} is {value!r}; it must be {' or '.join(CHOICES[name])}")
        return folded(value)
    if kind is tuple:
        if not isinstance(value, list | tuple) or any(type(item) is not int for item in value):
            raise ValueError(f"{name} is {value!r}; it must be a list of numbers, such as [1, 3]")
        return tuple(sorted(value) if name == "retention_layers" else value)
    is_real = name in ("C", "temperature")
    if type(value) not in ((int, float) if is_real else (kind,)):
        wanted = "true or false" if kind is bool else "a number" if is_real else "a whole number"
        raise ValueError(f"{name} is {value!r}; it must be {wanted}")
    return value


def read_config(config: Path) -> dict[str, Any]:
    """The top level of a config file, by folded key."""
    import yaml  # only here, so that the model runs where PyTorch alone is installed

    try:
        document = yaml.safe_load(config.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{config}: not valid YAML: {error}") from error
    return {folded(k): v for k, v in document.items()} if isinstance(document, dict) else {}


def model_section(config: Path, name: str = Spec.SECTION) -> dict[str, Any]:
    sections = read_config(config)
    if not isinstance(sections.get(name), dict):
        raise ValueError(f"{config}: there is no `{name}:` section")
    return {folded(key): value for key, value in sections[name].items() if value is not None}
