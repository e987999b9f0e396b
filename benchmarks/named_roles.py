"""How many public validations are settled once a reviewer names their roles.

    python benchmarks/named_roles.py LIST.csv --code FOLDER --python PATH

LIST.csv and FOLDER are as for lifting.py. named_roles.csv, beside this file, gives the solver's
model for each case in which one can be written in the script's names, and any role that LIST.csv
lacks. It is model-labelled. Only the measurement of δ is run, with no help from the tracer's rules.
"""

import csv
import sys
from pathlib import Path

from lifting import ROLES, beside, chosen_rows, parser_for

from crimecheck.core.errors import CrimecheckError
from crimecheck.detection.judge import judge
from crimecheck.detection.lab.laboratory import Laboratory
from crimecheck.detection.lab.named import NamedValidation
from crimecheck.detection.lab.subject import Subject
from crimecheck.detection.scripts.launch import ScriptJob

RIGHT = {"crime": ("crime", "equivalent"), "clean": ("independent", "partial")}


def verdict_on(row, named, given):
    roles = {role: named[role] or row[role].split(";")[0] for role in ROLES}
    with beside(row, given) as (target, python):
        job = ScriptJob((target,), tests=bool(row["test"]), python=python)
        with Laboratory(job) as lab:
            try:
                subject = Subject(lab, roles, faithful=False)
                audit = judge(NamedValidation(subject, named["model"]).evidence(row["id"]))
            except CrimecheckError as error:
                return "unknown", str(error)
    size = f"relative {audit.evidence.mismatch.relative:.2g}" if audit.evidence.mismatch else ""
    return audit.verdict, " ".join([size, *["leak"] * audit.leaked, *audit.evidence.doubts])


def main():
    given = parser_for(__doc__).parse_args()
    table = Path(__file__).with_suffix(".csv").read_text(encoding="utf-8").splitlines()
    models = {named["id"]: named for named in csv.DictReader(table)}
    outcomes = []
    for row in chosen_rows(given):
        if row["id"] in models:
            verdict, why = verdict_on(row, models[row["id"]], given)
            print(f"{row['id']}: {row['label']}; judged {verdict}. {why}", file=sys.stderr)
            outcomes.append((verdict != "unknown", verdict in RIGHT.get(row["label"], ())))
    settled = [is_right for is_settled, is_right in outcomes if is_settled]
    print("| figure | measured | target |\n|---|---|---|")
    print(f"| settled | {len(settled)} of {len(outcomes)} | 90% |")
    print(f"| settled wrongly | {settled.count(False)} | none |")


if __name__ == "__main__":
    main()
