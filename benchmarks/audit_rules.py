"""What each rule of the audit is worth: the public cases that it settles, and no other rule does.

    python benchmarks/audit_rules.py LIST.csv --code FOLDER --python PATH --kept FOLDER...

The first three are as for audit_cases.py, and --kept are the folders that its --keep wrote. The
cases that a rule settled rightly are audited again, the quickest first, by a copy of crimecheck
which lacks that rule. Once a few are lost the rule has earned its place, and the rest are not run.
"""

import json
import shutil
import tempfile
from pathlib import Path

from audit_cases import PublicCase, audited
from lifting import chosen_rows, parser_for
from named_roles import RIGHT

import crimecheck as cc
from crimecheck.tracing.rules.examination import RULES


def settled_by_rule(given):
    """For each rule, the cases in which it gave the right verdict, the quickest first."""
    settled = {rule.name: [] for rule in RULES if rule.name in (given.rules or [rule.name])}
    for row in sorted(chosen_rows(given), key=lambda row: float(row.get("seconds") or "inf")):
        files = [folder / f"{row['id']}.json" for folder in given.kept]
        kept = next(filter(Path.is_file, files), None)
        document = json.loads(kept.read_text(encoding="utf-8")) if kept else {}
        right = RIGHT.get(row["label"], ())
        if document.get("verdict") in right:
            rules = {one["rule"] for one in document["validations"] if one["verdict"] in right}
            for rule in rules & settled.keys():
                settled[rule].append(PublicCase(row, given))
    return settled


def audits_without(rule, cases):
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(Path(cc.__file__).parent, Path(scratch, "crimecheck"))
        with (copy / "tracing/rules/examination.py").open("a", encoding="utf-8") as table:
            table.write(f"RULES = tuple(rule for rule in RULES if rule.name != {rule!r})\n")
        for case in cases:
            paths = [scratch, *case.paths(case.root)]
            yield case.row, audited(case.target, case.file.parent, case.python, paths)


def table_row(rule, cases, enough):
    lost, taken_over = [], []
    for row, outcome in audits_without(rule, cases):
        if outcome.verdict in RIGHT[row["label"]]:
            taken_over.append(f"{row['id']} (`{outcome.document['validations'][0]['rule']}`)")
        else:
            lost.append(f"{row['id']} (`{outcome.verdict}`)")
        if len(lost) == enough:
            break
    counts = len(cases), len(lost) + len(taken_over)
    return f"`{rule}`", *map(str, counts), ", ".join(lost), ", ".join(taken_over)


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--kept", type=Path, nargs="+", required=True)
    parser.add_argument("--rules", nargs="+", help="only these")
    parser.add_argument("--enough", type=int, default=3, help="lost cases that end a rule's trial")
    given = parser.parse_args()
    print("| rule | cases settled | tried without it | lost | settled by another |")
    print("|---|---|---|---|---|")
    for rule, cases in settled_by_rule(given).items():
        print("| " + " | ".join(table_row(rule, cases, given.enough)) + " |", flush=True)


if __name__ == "__main__":
    main()
