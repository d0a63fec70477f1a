"""Plots frames/s against batch size from a report of `compare --json`. Needs no PyTorch."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def draw(report: Any) -> Figure:
    rows = sorted(report["rows"], key=lambda row: row["batch"])
    batches = [row["batch"] for row in rows]
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for side, label in (("worldgen", "worldgen"), ("pytorch", f"PyTorch {report['pytorch']}")):
        axes.plot(batches, [row[side + "_frames_per_second"] for row in rows], "o-", label=label)
    for row in rows:
        point = (row["batch"], row["worldgen_frames_per_second"])
        axes.annotate(
            f"{row['ratio']:.1f}x", point, (0, 7), textcoords="offset points", ha="center"
        )
    axes.set_xscale("log", base=2)
    axes.set_xticks(batches, [str(batch) for batch in batches])
    axes.margins(y=0.12)
    axes.set(xlabel="worlds in the batch", ylabel="frames/s", ylim=(0, None))
    bench = report["bench"]
    axes.set_title(f"{bench['device_name']}\n{bench['model']}", fontsize=10)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("picture", type=Path, help=".png, .svg or .pdf")
    args = parser.parse_args()
    try:
        figure = draw(json.loads(args.report.read_bytes()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.exit(2, f"error: {args.report}: not a report of `compare --json` ({error})\n")
    try:
        figure.savefig(args.picture, dpi=120)
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {args.picture}: {error}\n")


if __name__ == "__main__":
    main()
