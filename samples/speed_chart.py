"""Draws docs/speed.png from the first table of figures in docs/performance.md. Needs matplotlib."""

from itertools import dropwhile, takewhile
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
HEADING = "| Frames/s | PyTorch |"
COLOURS = ("#999999", "#1f77b4", "#ff7f0e")


def read_table() -> list[list[str]]:
    lines = (DOCS / "performance.md").read_text().splitlines()
    table = takewhile(bool, dropwhile(lambda line: not line.startswith(HEADING), lines))
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table]


def rate(cell: str) -> float:
    return float(cell.split()[0].replace(",", ""))


def main() -> None:
    heading, _rule, *rows = read_table()
    figure = Figure(figsize=(8, 6), layout="constrained")
    axes = figure.subplots()
    for column, colour in enumerate(COLOURS, 1):
        shown = [(place, row) for place, row in enumerate(rows) if row[column]]
        bars = axes.barh(
            [place + 0.27 * (column - 2) for place, _ in shown],
            [rate(row[column]) / rate(row[1]) for _, row in shown],
            0.27,
            color=colour,
            label=heading[column],
        )
        axes.bar_label(bars, [row[column].split()[0] for _, row in shown], padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.02)
    axes.set(xlabel="speed relative to tuned PyTorch", title="Frames/s on one H100")
    axes.legend(loc="lower right")
    figure.savefig(DOCS / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
