"""How long a page for 50 scenarios takes, from a store and from runs.

    python benchmarks/pages.py

Each is a whole process, so start-up is included. Times are processor seconds, the least of three.
"""

import tempfile
from pathlib import Path

from interfaces import STUDY, command, measure

SCENARIOS = 50
RUN = "run suite.py -n 200 --twin --store runs.db"


def seconds(line, folder):
    return min(measure(command(line), 0, folder)[0] for _ in range(3))


def main(folder):
    cases = "".join(
        f"@cc.register('case/{case}')\ndef case{case}(): return study.one({100 + case})\n"
        for case in range(SCENARIOS)
    )
    Path(folder, "study.py").write_text(STUDY)
    Path(folder, "suite.py").write_text(f"import crimecheck as cc, study\n{cases}")
    for night in range(2):
        measure(command(f"{RUN} --seed {night}"), 0, folder)
    history = seconds("report runs.db", folder)
    # The runs are read back from the store, so the difference is the page and not the fits' noise.
    runs = seconds(f"{RUN} --report page.html", folder) - seconds(RUN, folder)
    print(f"| page for {SCENARIOS} scenarios | seconds |\n|---|---|")
    print(f"| `crimecheck report`, two nights | {history:.1f} |")
    print(f"| what `--report` adds to `crimecheck run` | {runs:.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
