"""Draws the README's picture: one solver's intervals, on its own data and on honest data."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import crimecheck as cc
from crimecheck.core.modules import import_file
from crimecheck.reporting.style import BELIEF, NATURE, styled

DOCS = Path(__file__).parent
SHOWN = 40  # of the 1,000 fits


@styled
def draw():
    run = cc.run(import_file(DOCS.parent / "examples" / "decay.py").decay, 1000, twin=True)
    figure = Figure(figsize=(8.5, 2.3), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    sides = {"On its own model's data": run.twin, "With 3% of a slower decay": run}
    for panel, (title, side) in zip(panels, sides.items(), strict=True):
        fits = side.replicates.query("parameter == 'rate'").head(SHOWN)
        holds = (fits["lower"] <= fits["truth"]) & (fits["truth"] <= fits["upper"])
        colours = np.where(holds, NATURE, BELIEF)
        panel.vlines(range(SHOWN), fits["lower"], fits["upper"], colors=colours)
        panel.axhline(fits["truth"].iloc[0], color="k", linewidth=1)
        coverage = side.summary.loc["rate", "coverage"]
        panel.set(
            title=f"{title}: {coverage:.0%} hold the truth", xticks=[], xlabel="simulated fits"
        )
    panels[0].set_ylabel("95% interval of the rate")
    figure.savefig(DOCS / "images" / "crime.png", dpi=110)


if __name__ == "__main__":
    draw()
