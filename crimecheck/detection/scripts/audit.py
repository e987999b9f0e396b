"""Auditing scripts, notebooks and test files, in a child process that is traced."""

import ast
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from crimecheck.core.errors import CrimecheckError, require_between, require_count
from crimecheck.detection.judge import Audit, require_reason
from crimecheck.detection.scripts.reports import audits_of, shortened

_CHILD = Path(__file__).parents[2] / "tracing" / "process" / "child.py"
_EXAMINATION = 60.0  # seconds, on top of the time that the run itself took


@dataclass(frozen=True)
class ScriptJob:
    """Files that run in order, in one process. `memory` is in megabytes."""

    files: tuple[str, ...]
    arguments: tuple[str, ...] = ()
    tests: bool = False
    python: str | None = None
    timeout: float = 600.0
    memory: int = 8000
    layers: bool = True
    typo: tuple[str, int] | None = None


def kind_of_target(target: str, our_python: bool = True) -> Literal["scenario", "script", "tests"]:
    """Read from the text of the file, which is not run."""
    file, _, member = target.partition("::")
    path = Path(file)
    if path.is_dir():
        return (
            "tests" if any(path.rglob("test_*.py")) or any(path.rglob("*_test.py")) else "scenario"
        )
    if path.suffix.lower() not in (".py", ".ipynb") and not path.is_file():
        return "scenario"
    if not path.is_file():
        raise CrimecheckError(f"There is no file {file!r}.")
    if path.suffix.lower() == ".ipynb":
        _check_notebook(path)
        return "script"
    try:
        tree = ast.parse(path.read_bytes(), file)
    except (SyntaxError, ValueError, OSError, RecursionError) as error:
        if path.suffix == ".py" and isinstance(error, SyntaxError) and not our_python:
            return "script"  # it may be written for a newer Python
        raise CrimecheckError(f"{file} cannot be read as Python: {error}.") from None
    named = [getattr(each, "name", "") for each in tree.body]
    is_suite = (
        path.name.startswith("test") or path.stem.endswith("_test") or not _does_anything(tree)
    )
    has_tests = any(each.lower().startswith("test") for each in named) or "TestCase" in ast.dump(
        tree
    )
    if (
        member.lower().startswith("test")
        or "::" in member
        or (is_suite and has_tests and not member)
    ):
        return "tests"
    return "scenario" if member or _builds_scenarios(tree) else "script"


def _does_anything(tree: ast.Module) -> bool:
    acts = (ast.Expr, ast.If, ast.For, ast.Assert, ast.With)
    return any(
        isinstance(each, acts) and not isinstance(getattr(each, "value", None), ast.Constant)
        for each in tree.body
    )


def _builds_scenarios(tree: ast.Module) -> bool:
    nodes = list(ast.walk(tree))
    modules = [each.module or "" for each in nodes if isinstance(each, ast.ImportFrom)]
    modules += [each.name for each in nodes if isinstance(each, ast.alias)]
    words = {getattr(each, "id", None) or getattr(each, "attr", None) for each in nodes}
    ours = any(each.partition(".")[0] == "crimecheck" for each in modules)
    return ours and bool(words & {"Scenario", "register"})


def _check_notebook(path: Path) -> None:
    try:
        notebook = json.loads(path.read_bytes())
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        for cell in notebook["cells"]:
            "".join(cell["source"])
    except (ValueError, KeyError, TypeError, AttributeError, OSError):
        raise CrimecheckError(
            f"{path} is not a notebook of format 4. Save it again with Jupyter."
        ) from None
    if not str(language).lower().startswith("python"):
        raise CrimecheckError(f"{path} is written in {language}, and only Python can be audited.")


def audit_scripts(
    study: ScriptJob, *, allow_crime: str | None = None, prove: bool = False
) -> list[Audit]:
    require_reason(allow_crime)
    require_between("timeout", study.timeout, 0)
    require_count("memory", study.memory, 200)
    audits = []
    for name, report in _run(study).items():
        waiver = report.get("waiver")
        own = waiver if isinstance(waiver, str) and waiver.strip() else None
        found = audits_of(report, name or " + ".join(study.files), allow_crime or own)
        if prove:
            _prove(study, name, report, found)
        audits += found
    return audits


def _prove(study: ScriptJob, name: str, report: dict[str, Any], audits: list[Audit]) -> None:
    """Run it again with each shared function made wrong, and note what became of its checks."""
    functions = {tuple(case["shared"][0]) for case in report.get("cases", []) if case["shared"]}
    for file, line, function in sorted(functions)[:3]:
        again = _run(replace(study, typo=(file, line))).get(name, {})
        lead = f"With `{function}()` wrong by 10%, "
        if not report.get("passed") or not again.get("typos"):
            note = f"The typo test could not be made on `{function}()`."
        elif not again["passed"]:
            note = lead + "this test fails."
        elif any(case["asserted"] for case in report["cases"]):
            note = lead + "this test still passes."
        else:
            note = lead + "this test still passes: no assertion on the result was seen."
        for audit in audits:
            if any(each.location == shortened(f"{file}:{line}") for each in audit.findings):
                audit.evidence.notes.append("Typo test: " + note[0].lower() + note[1:])
    for audit in audits if not functions else ():
        if audit.verdict != "no-validation":
            audit.evidence.notes.append("There is no shared function to make the typo test on.")


def _run(study: ScriptJob) -> dict[str, dict[str, Any]]:
    """The last report on each test, or under "" on the scripts."""
    python = shutil.which(study.python) if study.python else sys.executable
    if python is None:
        raise CrimecheckError(f"There is no Python program at {study.python!r}.")
    with tempfile.TemporaryDirectory(prefix="crimecheck-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        (scratch / "reports").touch()
        ending = _supervise(python, study, scratch)
        lines = (scratch / "reports").read_text(encoding="utf-8").split("\n")[:-1]
        output = (scratch / "output").read_bytes()[-1500:].decode(errors="replace").strip()
    reports = [json.loads(line) for line in lines]
    last = reports[-1] if reports else {}
    if "problem" in last:
        raise CrimecheckError(last["problem"])
    if last.get("status") == 4:
        raise CrimecheckError(f"pytest refused: {output}")
    named = {each["name"]: each for each in reports if "name" in each}
    if not named or last.get("status", 0) not in (0, 1):
        named[""] = {
            "ending": f"{ending or 'No test ran.'} Its last output: {output[-600:] or 'none'}"
        }
    elif ending and "cases" not in last:
        last["ending"] = ending
    return named


def _supervise(python: str, study: ScriptJob, scratch: Path) -> str | None:
    """Run the child to its end, and say what was wrong with that end."""
    files = [
        str(Path(file.partition("::")[0]).resolve()) + file[len(file.partition("::")[0]) :]
        for file in study.files
    ]
    order = vars(study) | {"files": files, "scratch": str(scratch)}
    (scratch / "temporary").mkdir()
    environment = os.environ | {
        "MPLBACKEND": "agg",
        "QT_QPA_PLATFORM": "offscreen",
        "BROWSER": "true",
    }
    environment |= {"TMPDIR": str(scratch / "temporary")}
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "PYTEST_ADDOPTS"):
        environment.pop(name, None)
    with (scratch / "output").open("wb") as output:
        try:
            child = subprocess.Popen(
                [python, str(_CHILD), json.dumps(order)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise CrimecheckError(f"Cannot start {python}: {error.strerror}.") from None
    try:
        status = _wait(child, study.timeout, scratch / "reports")
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL) if hasattr(os, "killpg") else child.kill()
        child.wait()
    if status is None:
        return f"It was killed at the time limit of {study.timeout:g} s."
    if status < 0:
        return f"It was killed by {signal.Signals(-status).name}."
    return f"It ended with status {status}." if status else None


def _wait(child: "subprocess.Popen[bytes]", timeout: float, reports: Path) -> int | None:
    """A child that has begun to report gets time to finish; one stuck in compiled code does not."""
    deadline, extended = time.monotonic() + timeout + 3, False
    while child.poll() is None:
        if time.monotonic() > deadline:
            if extended or b'"finished": false' not in reports.read_bytes()[-20_000:]:
                return None
            deadline, extended = deadline + _EXAMINATION, True
        time.sleep(0.004)
    return child.returncode
