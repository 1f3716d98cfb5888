"""Draws docs/gguf-sizes.svg from the table under that picture in docs/benchmarks.md."""

from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[2] / "docs"
PICTURE = DOCS / "gguf-sizes.svg"
LINES = {"llama-quantize": "0.45", "ptq --type": "tab:blue", "ptq --size": "tab:orange"}


def read_table():
    """For each model, rows of the mix, its megabytes and a divergence for each line."""
    table = (DOCS / "benchmarks.md").read_text().partition(PICTURE.name)[2].split("\n\n")[1]
    models, model = defaultdict(list), None
    for line in table.splitlines()[2:]:
        name, mix, *figures = (cell.strip() for cell in line.strip("|").split("|"))
        model = name or model
        models[model].append((mix, *map(float, figures)))
    return models


def main():
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ptq", "font.size": 9})
    models = read_table()
    figure, panels = plt.subplots(1, len(models), figsize=(8.5, 3.4), layout="constrained")
    for panel, (model, rows) in zip(panels, models.items(), strict=True):
        mixes, sizes, *divergences = zip(*sorted(rows, key=lambda row: row[1]), strict=True)
        for (label, colour), values in zip(LINES.items(), divergences, strict=True):
            panel.semilogy(sizes, values, "o-", color=colour, label=label)
        for mix, size, value in zip(mixes, sizes, divergences[0], strict=True):
            place = {"textcoords": "offset points", "ha": "center"}
            panel.annotate(mix, (size, value), (0, 6), size=6.5, **place)
        panel.set(title=model, xlabel="MB", ylabel="KL divergence")
        panel.margins(0.12)
        panel.yaxis.set_major_locator(plt.LogLocator(subs=(1, 2, 5)))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter("")
    panels[0].legend(frameon=False)
    figure.savefig(PICTURE, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
