"""A model's actions as a Gymnasium space."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from worldgen._arguments import Action, whole_number
from worldgen.engine import Engine

FASTEST_MOUSE = 100.0  # counts a step, for sampling; faster movements are taken too


class ActionSpace:
    """With `choices`, it is Discrete over that list of the model's actions."""

    def __init__(self, engine: Engine, choices: Sequence[Action] | None) -> None:
        self.engine = engine
        is_list = isinstance(choices, Collection) and not isinstance(choices, str | set | dict)
        if choices is not None and not (is_list and len(choices) > 0):
            raise ValueError(f"actions must be a list of the model's actions, not {choices!r:.60}")
        self.choices = None if choices is None else list(choices)
        if self.choices is not None:
            engine._native.check_actions(self.choices)
        self.space = self._space()

    def _space(self) -> spaces.Space[Any]:
        engine = self.engine
        if self.choices is not None:
            return spaces.Discrete(len(self.choices))
        if engine.action_low:
            return spaces.Box(*np.array([engine.action_low, engine.action_high], np.float32))
        if not engine.keys:
            return spaces.Discrete(engine.action_count)
        parts: dict[str, spaces.Space[Any]] = {"buttons": spaces.MultiBinary(len(engine.keys))}
        if engine.takes_mouse:
            parts["mouse"] = spaces.Box(-FASTEST_MOUSE, FASTEST_MOUSE, (2,), np.float32)
        return spaces.Dict(parts)

    def for_engine(self, batch: Any, count: int) -> list[Action]:
        """A batch of this space's actions, as a list of the engine's."""
        if not isinstance(self.space, spaces.Dict):
            actions = listed(batch, count)
            if self.choices is None:
                return actions
            limit = len(self.choices)
            return [self.choices[whole_number(a, "an action", 0, limit)] for a in actions]
        if not isinstance(batch, dict) or not set(batch) <= set(self.space):
            raise ValueError(f"an action is a dict with {' and '.join(self.space)}")
        columns = {name: listed(column, count) for name, column in batch.items()}
        if "buttons" in columns:
            columns["buttons"] = [self._pressed(row) for row in columns["buttons"]]
        return [{name: column[i] for name, column in columns.items()} for i in range(count)]

    def _pressed(self, row: Any) -> list[str]:
        keys = self.engine.keys
        if np.shape(row) != (len(keys),) or not np.isin(row, (0, 1)).all():
            raise ValueError(f"buttons must be a 0 or a 1 for each of the {len(keys)} keys")
        # In a dict, a key without a name goes by its bare code.
        return [keys[i].removeprefix("button(").removesuffix(")") for i in np.flatnonzero(row)]


def listed(batch: Any, count: int) -> list[Any]:
    actions = batch.tolist() if hasattr(batch, "tolist") else batch
    if not isinstance(actions, list | tuple) or len(actions) != count:
        raise ValueError(f"expected an action for each of {count} worlds, found {batch!r:.60}")
    return list(actions)
