"""Simulation-based calibration, as a picture and as a page's section."""

from matplotlib.figure import Figure

from crimecheck.reporting.audit import NOT_AUDITED
from crimecheck.reporting.page import Picture, Section
from crimecheck.reporting.style import BELIEF, MUTED, NATURE, panels, styled
from crimecheck.runner.marks import SOLVER, Mark
from crimecheck.studies.sbc.api import SBCResult
from crimecheck.studies.sbc.uniformity import POINTS, counts_below

_MOST_PANELS = 18  # six rows; of more quantities, those that look least uniform are drawn


@styled
def ecdf_figure(result: SBCResult) -> Figure:
    """For each quantity, the ECDF of the truth's positions less the uniform one, in its band."""
    shown = result.summary.nsmallest(_MOST_PANELS, "p").index
    summary, band = result.summary[result.summary.index.isin(shown)], result.band
    figure, axes = panels(len(summary), columns=2 if len(summary) == 4 else 3)
    limits = [counts / band.count - POINTS for counts in (band.lower, band.upper)]
    for ax, (name, row) in zip(axes, summary.iterrows(), strict=True):
        positions = result.ranks.loc[result.ranks["quantity"] == name, "position"].to_numpy()
        ax.fill_between(POINTS, *limits, color=MUTED, alpha=0.3, linewidth=0)
        ax.axhline(0, color=MUTED, linewidth=0.8)
        excess = counts_below(positions) / positions.size - POINTS
        ax.plot(POINTS, excess, color=NATURE if row["ok"] else BELIEF)
        ax.set(title=f"{name}: {'inside' if row['ok'] else 'outside'} the band", xlim=(0, 1))
    figure.supxlabel("the truth's position among the draws", fontsize="medium")
    figure.supylabel("ECDF − uniform", fontsize="medium")
    return figure


def sbc_section(result: SBCResult) -> Section:
    """The verdict, the picture, and the table of quantities."""
    caption = (
        f"A right solver keeps every curve inside its band with probability {result.level:.0%}. "
        "Above and then below means too narrow; below and then above, too wide; one hump, a bias."
    )
    blocks = [Picture(ecdf_figure(result), caption), *result.describe()[1:]]
    marks = [NOT_AUDITED, Mark(SOLVER, result.verdict.capitalize(), result.status, result.sentence)]
    return Section(result.name, blocks=blocks, marks=marks)
