"""An external program as a generator, a model or a solver."""

import contextlib
import hashlib
import inspect
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, FitError, describe_exception, require_between
from crimecheck.core.program_files import as_argument, read_output
from crimecheck.core.types import Function

_PLACEHOLDER = re.compile(r"(?<!\{)\{([A-Za-z_][\w.]*)\}(?!\})")
_ESCAPED = re.compile(r"\{(\{[A-Za-z_][\w.]*\})\}")
_SUPPLIED = frozenset({"x", "y", "xy", "seed", "output"})
# A word that names an existing file of these kinds is the program itself, for an interpreter.
_SCRIPTS = frozenset({".py", ".r", ".jl", ".m", ".sh", ".jar", ".js", ".pl", ".rb", ".lua"})
_SEEDS = 2**31  # they fit a C int
_ERROR_TAIL = 2000  # bytes of standard error that a message keeps


class ProgramError(FitError):
    """An external program failed, on either side. In a run it costs one replicate."""


class Program:
    """A command that is run, with no shell, in a new temporary folder for each call.

    Parameters
    ----------
    command
        The program and its arguments, as a list. In a word, `{rate}` becomes that parameter's
        value, or for an array the name of a text file that holds it. `{x}` and `{y}` do so for the
        design and the data, `{x.t}` for a member of a dict, and `{xy}` for both as columns.
        `{seed}` is a new integer for each replicate, and `{output}` the file for the answer.
        `{{name}}` stays as `{name}`. A `Path` is made absolute.
    output
        The name of the file that the program writes; its suffix says how it is read. By default
        `output.txt` if the command has `{output}`, and otherwise its standard output.
    stdin
        A file to give as standard input, such as `"{xy}"`.
    files
        Files to copy into the folder before each call.
    write
        `write(folder, **inputs)`, to write input files of another form. It gets `x`, `y` (for a
        solver) and the parameters, and `seed` if it has that parameter.
    read
        `read(path)` -> the data or the estimate, for output of another form.
    timeout
        Seconds after which the program is stopped, with all that it started; None for no limit.
    env
        Environment variables to add.

    Notes
    -----
    The answer may be a table of numbers (with a header, a dict of outputs), lines of `name value`
    or `name value se`, JSON, or a .npz, .mat or HDF5 file. A status other than 0, unreadable output
    or the timeout costs one replicate, and the failure's message has the end of standard error. Use
    `{seed}` in a random program: one that seeds itself from the clock is refused.

    Examples
    --------
    >>> import sys, crimecheck as cc
    >>> square = cc.Program([sys.executable, "-c", "print({a} ** 2, 1)"])
    >>> square(None, a=3.0)
    array([9., 1.])
    """

    def __init__(
        self,
        command: Sequence[Any],
        *,
        output: str | None = None,
        stdin: str | None = None,
        files: Sequence[Any] = (),
        write: Function | None = None,
        read: Function | None = None,
        timeout: float | None = 600.0,
        env: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(command, list | tuple) or not command:
            raise CrimecheckError(
                'A command is a list of words, such as ["./simulate", "{rate}"], since no shell '
                f"reads it; got {command!r}."
            )
        if (executable := shutil.which(os.fspath(command[0]))) is None:
            raise CrimecheckError(f"{command[0]} is not found, or is not executable.")
        self.command = [Path(executable).absolute(), *map(_word, command[1:])]
        self.files = [Path(file).absolute() for file in files]
        if missing := [file for file in self.files if not file.is_file()]:
            raise CrimecheckError(f"There is no file {missing[0]}.")
        self.stdin, self.write, self.read, self.env = stdin, write, read, dict(env or {})
        self.timeout = None if timeout is None else require_between("timeout", timeout, 0)
        words = [word for word in [*self.command, stdin] if isinstance(word, str)]
        self._placeholders = list(dict.fromkeys(_PLACEHOLDER.findall(" ".join(words))))
        self.output = output or ("output.txt" if "output" in self._placeholders else None)
        if self.output and (Path(self.output).anchor or ".." in Path(self.output).parts):
            raise CrimecheckError(f"output must lie in the call's own folder; got {output!r}.")
        self._writes_seed = write is not None and "seed" in inspect.signature(write).parameters
        scripts = [word for word in self.command[1:] if isinstance(word, Path) and _is_script(word)]
        self.__name__ = (scripts or [Path(executable)])[0].name
        self.__signature__ = self._signature()

    def _signature(self) -> inspect.Signature:
        """So that a scenario can check the truth's names, and sees `rng` only if it is used."""
        part = inspect.Parameter
        parts = [part("x", part.POSITIONAL_ONLY), part("y", part.POSITIONAL_ONLY, default=None)]
        names = [name for name in self._placeholders if name.partition(".")[0] not in _SUPPLIED]
        parts += [part(name, part.KEYWORD_ONLY) for name in names if name.isidentifier()]
        if self._takes_seed:
            parts.append(part("rng", part.KEYWORD_ONLY, default=None))
        if self.write is not None:
            parts.append(part("parameters", part.VAR_KEYWORD))
        return inspect.Signature(parts)

    @property
    def _takes_seed(self) -> bool:
        return self._writes_seed or "seed" in self._placeholders

    def __call__(self, x: Any, y: Any = None, /, *, rng: Any = None, **parameters: Any) -> Any:
        """Data, if it is given parameters; an estimate, if it is given `y`."""
        inputs = {"x": x} | ({} if y is None else {"y": y}) | parameters
        seed = int(np.random.default_rng(rng).integers(1, _SEEDS)) if self._takes_seed else None
        with tempfile.TemporaryDirectory(prefix="crimecheck-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            for file in self.files:
                shutil.copy(file, folder)
            if self.write is not None:
                self.write(folder, **inputs, **({"seed": seed} if self._writes_seed else {}))
            values = inputs | {"seed": seed, "output": self.output}
            texts = {name: as_argument(name, values, folder) for name in self._placeholders}
            self._run(folder, texts)
            return self._answer(folder, is_estimate=y is not None)

    def _run(self, folder: Path, texts: dict[str, str]) -> None:
        with (
            Path(folder / _filled(self.stdin, texts) if self.stdin else os.devnull).open() as given,
            (folder / ".stdout").open("wb") as printed,
            (folder / ".stderr").open("wb") as complaints,
        ):
            try:
                process = subprocess.Popen(
                    [_filled(word, texts) for word in self.command],
                    stdin=given,
                    stdout=printed,
                    stderr=complaints,
                    cwd=folder,
                    env=os.environ | self.env if self.env else None,
                    start_new_session=True,  # so that what it starts can be stopped with it
                )
            except OSError as error:
                raise self._failure(f"could not start ({error})", folder) from None
        if not _finished(process, self.timeout):
            raise self._failure(f"was stopped at its timeout of {self.timeout:g} s", folder)
        if process.returncode < 0:
            raise self._failure(f"was killed ({signal.strsignal(-process.returncode)})", folder)
        if process.returncode > 0:
            raise self._failure(f"ended with status {process.returncode}", folder)

    def _answer(self, folder: Path, *, is_estimate: bool) -> Any:
        path = folder / (self.output or ".stdout")
        if not path.exists():
            raise self._failure(f"wrote no {self.output}", folder)
        try:
            return self.read(path) if self.read else read_output(path, is_estimate=is_estimate)
        except Exception as error:
            cause = str(error) if isinstance(error, CrimecheckError) else describe_exception(error)
            raise self._failure(f"gave output that cannot be read ({cause})", folder) from error

    def _failure(self, what: str, folder: Path) -> ProgramError:
        with (folder / ".stderr").open("rb") as complaints:
            complaints.seek(max(complaints.seek(0, os.SEEK_END) - _ERROR_TAIL, 0))
            said = complaints.read().decode(errors="replace").strip()
        return ProgramError(
            f"{self.__name__} {what}." + (f" Its standard error: {said}" if said else "")
        )

    def digest(self) -> str:
        """A hash of the program and of every file that it is given, as they are now."""
        total = hashlib.sha256()
        for path in map(Path, [*self.command, *self.files]):
            if path.is_absolute() and os.path.isfile(path):  # noqa: PTH113 (a word may be no path)
                with path.open("rb") as file:
                    total.update(hashlib.file_digest(file, "sha256").digest())
        return total.hexdigest()

    def __repr__(self) -> str:
        return f"Program({list(map(str, self.command))})"


def _word(word: Any) -> str | Path:
    """A template; or a path, which has to hold in another folder."""
    if isinstance(word, os.PathLike) or _is_script(Path(str(word))):
        return Path(word).absolute()
    return str(word)


def _is_script(path: Path) -> bool:
    return path.suffix.lower() in _SCRIPTS and os.path.isfile(path)  # noqa: PTH113


def _filled(word: str | Path, texts: dict[str, str]) -> str:
    if isinstance(word, Path):
        return str(word)
    return _ESCAPED.sub(r"\1", _PLACEHOLDER.sub(lambda found: texts[found[1]], word))


def _finished(process: subprocess.Popen[bytes], timeout: float | None) -> bool:
    """Wait, and say whether the program ended by itself. If not, it is stopped."""
    expired = threading.Event()

    def stop() -> None:
        expired.set()
        with contextlib.suppress(ProcessLookupError):
            if hasattr(os, "killpg"):
                os.killpg(process.pid, signal.SIGKILL)
            else:
                process.kill()

    # Not `wait(timeout)`: that polls, and would add up to 50 ms to each call.
    timer = threading.Timer(threading.TIMEOUT_MAX if timeout is None else timeout, stop)
    timer.start()
    try:
        process.wait()
    except BaseException:  # Ctrl-C does not reach a process in another session
        stop()
        process.wait()
        raise
    finally:
        timer.cancel()
    return not expired.is_set()
