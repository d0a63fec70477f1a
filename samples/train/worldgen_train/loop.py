"""The training loop: its schedule, its log, and stopping cleanly."""

import math
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tqdm import tqdm

from worldgen_train.learner import Learner
from worldgen_train.run_folder import Progress, RunFolder
from worldgen_train.sources import Source

WARM_UP_STEPS = 50
STEPS_BETWEEN_WAITS = 8  # the host may run this far ahead of a GPU
LOG_SECONDS = 5.0


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever limit comes first."""

    steps: float = math.inf
    seconds: float = math.inf

    def used(self, progress: Progress) -> float:
        return min(1.0, max(progress.steps / self.steps, progress.seconds / self.seconds))

    def rate(self, progress: Progress) -> float:
        """Rises, stays, and falls to zero over the second half."""
        return min(1, (progress.steps + 1) / WARM_UP_STEPS) * min(1, 2 * (1 - self.used(progress)))


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collects SIGINT and SIGTERM, so that a step or a file is never left half done."""
    received: list[int] = []
    before = {
        number: signal.signal(number, lambda caught, _frame: received.append(caught))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def log_line(progress: Progress, totals: list[float]) -> str:
    steps, loss, recalled, asked = totals
    line = f"step {progress.steps}, {progress.seconds:.0f} s: loss {loss / steps:.5f}"
    return line + (f", recall {recalled / asked:.3f} of {asked:.0f}" if asked else "")


def train(
    learner: Learner,
    source: Source,
    folder: RunFolder,
    budget: Budget,
    save_seconds: float,
    held_out: Source | None = None,
    keep_every: int | None = None,
) -> int:
    """Resumes if it can. Returns the signal that stopped it, or 0.

    The loss on `held_out` is logged whenever the model is saved or kept.
    """
    progress = folder.resume(learner)
    if progress.steps > 0:
        print(f"resuming after step {progress.steps}", file=sys.stderr)
    start = time.monotonic() - progress.seconds
    logged = saved = progress.seconds
    totals = [0.0] * 4
    shape = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    bar = tqdm(total=1.0, initial=budget.used(progress), bar_format=shape, disable=None)
    with bar, deferred_signals() as signals:
        while budget.used(progress) < 1 and not signals:
            learner.step(source.sample(), budget.rate(progress))
            progress.steps += 1
            progress.seconds = time.monotonic() - start
            is_last = budget.used(progress) == 1
            is_kept = keep_every is not None and progress.steps % keep_every == 0
            is_due = is_last or is_kept or progress.steps % STEPS_BETWEEN_WAITS == 0
            if learner.totals.is_cuda and not is_due:
                continue
            totals = [a + b for a, b in zip(totals, learner.take_totals(), strict=True)]
            if not math.isfinite(totals[1]):
                raise FloatingPointError(f"the loss is not finite at step {progress.steps}")
            bar.n = budget.used(progress)
            bar.update(0)
            is_saved = progress.seconds - saved >= save_seconds
            is_stored = is_last or is_kept or is_saved
            if is_stored or progress.seconds - logged >= LOG_SECONDS:
                entry = {
                    "step": progress.steps,
                    "seconds": progress.seconds,
                    "loss": totals[1] / totals[0],
                }
                line = log_line(progress, totals)
                if held_out is not None and is_stored:
                    entry["val_loss"] = learner.validate(held_out)
                    line += f", held out {entry['val_loss']:.5f}"
                folder.log(entry)
                bar.write(line, file=sys.stderr)
                logged, totals = progress.seconds, [0.0] * 4
            if is_kept:
                folder.keep(learner, progress)
            if is_saved:
                folder.save(learner, progress)
                saved = progress.seconds
        folder.save(learner, progress)
    return signals[0] if signals else 0
