"""Run every registered scenario beside its twin, and write gallery.md and its pictures."""

import itertools
import sys
import tomllib
from pathlib import Path

import numpy as np

import crimecheck as cc
from crimecheck.core.registry import registered
from crimecheck.reporting.fields import field_pictures
from crimecheck.reporting.run_pictures import estimate_pictures, interval_pictures
from crimecheck.reporting.style import styled

DOCS = Path(__file__).parent


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def knob_table(recipes, shown):
    """Each knob that has a range, as the pictured scenario has it, or else the first that does."""
    rows = {}
    for recipe in [shown, *recipes]:
        for knob, ends in recipe.ranges.items():
            values = [f"{value:g}" for value in (recipe.defaults[knob], *ends)]
            rows.setdefault(knob, [f"`{knob}`", *values, f"`{recipe.name}`"])
    return table(["knob", "default", "off", "worst", "as in"], rows.values()) if rows else ""


def flattery(run):
    """The parameter whose error the twin understates most, and by what factor."""
    ratios = (run.summary["rmse"] / run.twin.summary["rmse"]).dropna() if run.twin else []
    return (ratios.idxmax(), ratios.max()) if len(ratios) else (run.summary.index[0], np.nan)


def result_row(recipe, run):
    name, _ = flattery(run)

    def score(side, column, form):
        value = side.summary[column].get(name, np.nan) if side else np.nan
        return "–" if np.isnan(value) else format(value, form)

    error = ".1%" if name in run.fields else ".3g"
    failed = f" ({len(run.failures)} fits failed.)" if len(run.failures) else ""
    return [
        f"`{recipe.name}`",
        recipe.description.replace("|", r"\|") + failed,
        run.audit.verdict,
        f"`{name}`",
        *(score(side, "rmse", error) for side in (run, run.twin)),
        *(score(side, "coverage", ".0%") for side in (run, run.twin)),
    ]


def conclusion(runs):
    ratios = {name: np.nan_to_num(flattery(run)[1]) for name, run in runs.items()}
    name = max(ratios, key=ratios.get)
    if ratios[name] < 2:
        return "In no scenario of this family is the twin twice as flattering as the honest run."
    return f"The crime flatters `{name}` most, by a factor of {ratios[name]:.1f} in the error."


@styled
def picture(family, run):
    # Against a truth that varies, small errors show only in the zip plot.
    intervals = interval_pictures(run) if run.scenario.truth_varies else []
    chosen = (field_pictures(run) or intervals or estimate_pictures(run))[0]
    path = DOCS / "images" / f"gallery-{family}.png"
    path.parent.mkdir(exist_ok=True)
    chosen.figure.savefig(path, dpi=90, metadata={"Software": None})
    return f"![{run.scenario.name}](images/{path.name})\n\n`{run.scenario.name}`. {chosen.caption}"


def section(family, recipes, prose):
    runs = {}
    for recipe in recipes:
        print(recipe.name, file=sys.stderr)
        runs[recipe.name] = cc.run(recipe, twin=recipe.build().model is not None)
    named = [recipe for recipe in recipes if recipe.name == f"{family}/{prose.get('picture')}"]
    shown = (named or recipes)[0]
    header = ["scenario", "", "verdict", "of", "RMSE", "twin's", "coverage", "twin's"]
    return [
        f"## {family}",
        prose.get("text", ""),
        knob_table(recipes, shown),
        picture(family, runs[shown.name]),
        table(header, [result_row(recipe, runs[recipe.name]) for recipe in recipes]),
        conclusion(runs),
    ]


def main():
    prose = tomllib.loads((DOCS / "gallery.toml").read_text(encoding="utf-8"))
    grouped = itertools.groupby(registered().values(), lambda one: one.name.partition("/")[0])
    families = {family: list(recipes) for family, recipes in grouped}
    order = [family for family in {**prose, **families} if family in families]
    contents = " · ".join(f"[{family}](#{family})" for family in order)
    blocks = ["# Gallery", contents, prose["introduction"]]
    for family in order:
        blocks += section(family, families[family], prose.get(family, {}))
    page = "\n\n".join(block.strip() for block in blocks if block)
    (DOCS / "gallery.md").write_text(page + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
