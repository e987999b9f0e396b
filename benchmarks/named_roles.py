"""How many public validations are settled once a reviewer names their roles.

    python benchmarks/named_roles.py LIST.csv --code FOLDER --python PATH

LIST.csv and FOLDER are as for audit_cases.py. A row counts if it has a `model`: the solver's
forward model, in the script's own names. For lists without that column, named_roles.csv, beside
this file, gives the model and any role that the list lacks. It is model-labelled.

Only the measurement of δ is run, with no help from the tracer's rules. With --whole, the command
is run as a reviewer would run it, so the rules may settle a case too.
"""

import csv
import sys
import time
from pathlib import Path

from audit_cases import PublicCase, count
from lifting import beside, chosen_rows, parser_for

from crimecheck.core.errors import CrimecheckError
from crimecheck.detection.lab.laboratory import Laboratory
from crimecheck.detection.lab.roles import ROLES
from crimecheck.detection.lab.stage import audit_with_roles
from crimecheck.detection.scripts.launch import ScriptJob

RIGHT = {"crime": ("crime", "equivalent"), "clean": ("independent", "partial")}


def measured_alone(row, roles, given):
    with beside(row, given) as (target, python):
        job = ScriptJob((target,), tests=bool(row["test"]), python=python)
        with Laboratory(job) as lab:
            try:
                audit = audit_with_roles(lab, row["id"], roles)
            except CrimecheckError as error:
                return "refused", str(error)
    size = f"relative {audit.evidence.mismatch.relative:.2g}" if audit.evidence.mismatch else ""
    words = [f"{lab.runs} runs.", size, *["leak"] * audit.leaked, *audit.evidence.doubts]
    return audit.verdict, " ".join(words)


def by_the_command(row, roles, given):
    outcome = PublicCase(row, given).audit(*(f"--{role}={text}" for role, text in roles.items()))
    first, *_ = outcome.document.get("validations", [{"notes": []}])
    return outcome.verdict, " ".join(first["notes"][:1])


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--whole", action="store_true", help="run the tracer's rules too")
    given = parser.parse_args()
    table = Path(__file__).with_suffix(".csv").read_text(encoding="utf-8").splitlines()
    additions = {named["id"]: named for named in csv.DictReader(table)}
    outcomes = []
    for row in chosen_rows(given):
        added = additions.get(row["id"], {})
        roles = {role: added.get(role) or row.get(role, "") for role in ROLES}
        if not roles["model"] or row["label"] not in RIGHT:
            continue
        roles, started = {role: text for role, text in roles.items() if text}, time.monotonic()
        verdict, why = (by_the_command if given.whole else measured_alone)(row, roles, given)
        took = f"{time.monotonic() - started:.0f} s on the wall"
        print(f"{row['id']}: {row['label']}; judged {verdict}, {took}. {why}", file=sys.stderr)
        outcomes.append((row["label"], verdict))
    print("| figure | measured |\n|---|---|")
    for label, right in RIGHT.items():
        rights = [verdict in right for was, verdict in outcomes if was == label]
        print(f"| settled rightly, of those labelled {label} | {count(rights)} |")
    undecided = ("unknown", "refused")
    wrongs = [verdict not in (*RIGHT[label], *undecided) for label, verdict in outcomes]
    print(f"| settled wrongly | {count(wrongs)} |")


if __name__ == "__main__":
    main()
