"""The negative control of each public crime: bend its data, and the conviction must go.

    python benchmarks/audit_controls.py LIST.csv --code FOLDER --python PATH

LIST.csv and FOLDER are as for audit_cases.py. In a copy of the checkout, one statement is added
after the line that the row gives for its data. It makes their larger values up to 30% larger, as a
detector that is not linear would, so the solver's model no longer makes them.

A conviction that stays was reached for the wrong reason, unless the file holds a second validation
on other data. Their lines are printed, to be read. Rows whose data are no plain variable are
left out.
"""

import ast
import json
import shutil
import sys
import tempfile
from pathlib import Path

from audit_cases import CONVICTIONS, PublicCase, audited, count, report
from lifting import chosen_rows, parser_for

BEND = "{0} = {0} * (1 + 0.3 * abs({0}) / abs({0}).max())"


def bent(source, name, line):
    """The statement goes on the same line, so that all the others keep their numbers."""
    lines = source.split("\n")
    code = "\n".join("" if text.lstrip().startswith(("%", "!")) else text for text in lines)
    simple = [n for n in ast.walk(ast.parse(code)) if isinstance(n, (ast.Assign, ast.AugAssign))]
    statement = next(node for node in simple if node.lineno <= line <= node.end_lineno)
    targets = getattr(statement, "targets", None) or [statement.target]
    if not any(getattr(part, "id", "") == name for one in targets for part in ast.walk(one)):
        raise LookupError(f"line {line} only uses {name}")
    last = lines[statement.end_lineno - 1].encode()[: statement.end_col_offset].decode()
    lines[statement.end_lineno - 1] = f"{last}; {BEND.format(name)}"
    return "\n".join(lines)


def bend_file(path, name, cell, line):
    text = path.read_text(encoding="utf-8")
    if cell:
        notebook = json.loads(text)
        chosen = notebook["cells"][cell - 1]
        chosen["source"] = bent("".join(chosen["source"]), name, line)
    path.write_text(json.dumps(notebook) if cell else bent(text, name, line), encoding="utf-8")


def control(case):
    """The audit of the bent copy, or None if the row's data cannot be bent."""
    roles = case.labelled("data")
    if not roles or not all(name.isidentifier() and place for name, place in roles):
        return None
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(case.root, Path(scratch, case.root.name), symlinks=True)
        script = copy / case.row["path"]
        for name, (file, cell, line) in roles:
            path = script if file == script.name else next(copy.rglob(file))
            try:
                bend_file(path, name, cell, line)
            except (StopIteration, SyntaxError, LookupError):  # the line does not assign them
                return None
        return audited(case.target, script.parent, case.python, case.paths(copy))


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for each audit's JSON")
    given = parser.parse_args()
    outcomes = []
    for row in chosen_rows(given):
        if row["label"] != "crime" or not (outcome := control(PublicCase(row, given))):
            continue
        report(row["id"], "bent", outcome, given)
        for found in outcome.document.get("validations", []):
            if found["verdict"] in CONVICTIONS:
                print(f"    {found['rule']}: {found['sites']}", file=sys.stderr)
        outcomes.append(outcome)
    print("| figure | measured |\n|---|---|")
    print(f"| still convicted | {count([outcome.accused for outcome in outcomes])} |")
    print(f"| now cleared | {count([outcome.passed for outcome in outcomes])} |")


if __name__ == "__main__":
    main()
