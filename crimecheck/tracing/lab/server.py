"""The laboratory's process: it reads a request a line, and answers each with a log.

It does no numerical work itself. Each run is a fork, which starts with the libraries imported.
Where it cannot fork, or an import has started a thread, it makes one run itself and ends, and the
parent starts another server for the next.
"""

from __future__ import annotations

import functools
import gc
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from typing import IO, Any

from crimecheck.tracing.lab.compiling import PlantingCompiler
from crimecheck.tracing.lab.experiment import Experiment
from crimecheck.tracing.lab.messages import Log, Plan, decode, encode
from crimecheck.tracing.lab.preloading import guessed_head_start, preload
from crimecheck.tracing.lab.randomness import take_over_generators
from crimecheck.tracing.lab.tidying import Tidier
from crimecheck.tracing.process.isolation import can_fork
from crimecheck.tracing.process.libraries import LoadedLibraries
from crimecheck.tracing.process.session import Session

Answer = Callable[[bytes], None]

_exit = os._exit
_CHUNK = 2**20


def serve(session: Session) -> None:
    """The order holds "fork", and "avoid": the packages that must not be imported ahead."""
    requests, answers = _take_pipes()
    compiler = PlantingCompiler(session.files)
    sys.meta_path.insert(0, compiler)
    take_over_generators()

    def answer(line: bytes) -> None:
        answers.write(session.with_real_paths(line.decode()).encode())
        answers.flush()

    spent, libraries = 0.0, LoadedLibraries()
    for number, line in enumerate(requests):
        request = decode(line)
        plan = compiler.plan = _as_seen_from_inside(request["plan"], session)
        forks, threaded = session.order["fork"] and can_fork(), None
        if forks:
            starts = request["head_starts"]
            if number == 0 and not starts:
                starts = [guessed_head_start(session.files, session.tests)]
            for start in starts:
                start["path"] = list(map(session.inside, start["path"]))
                threaded = threaded or preload(start, session.order["avoid"], compiler)
                libraries = LoadedLibraries()
        setup, spent = time.process_time() - spent, time.process_time()
        run = functools.partial(_run, session, plan, compiler, libraries)
        if not forks or threaded:
            run({"setup": setup, "last": True, "threaded": threaded}, answer)
        answer(_in_fork(functools.partial(run, {"setup": setup}), requests))


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Keep standard input and output for ourselves. The script's printing goes nowhere."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    return requests, answers


def _as_seen_from_inside(plan: Plan, session: Session) -> Plan:
    """The plan with its paths translated, for where the code runs in a copy of its project."""
    for place in plan.get("roles", {}).values():
        place["file"] = session.inside(place["file"])
    if alteration := plan.get("watch", {}).get("alter"):
        alteration["at"] = {session.inside(site): at for site, at in alteration["at"].items()}
    if shaking := plan.get("watch", {}).get("shake"):
        shaking["site"] = session.inside(shaking["site"])
    if nudging := plan.get("watch", {}).get("nudge"):
        nudging["sites"] = list(map(session.inside, nudging["sites"]))
    if start := plan.get("watch", {}).get("start"):
        start["values"] = {session.inside(site): new for site, new in start["values"].items()}
    return plan


def _in_fork(run: Callable[[Answer], None], requests: Any) -> bytes:
    """The line that a fork answers with, or one that says how it died."""
    reading, writing = os.pipe()
    gc.freeze()  # or the fork's first collection would copy every page of the libraries
    fork = os.fork()
    if not fork:
        try:
            _run_and_tidy(run, os.fdopen(writing, "wb"))
        finally:
            _exit(1)
    os.close(writing)
    pieces = [b""]
    # The script's own children may hold the pipe open, so the line's end is the sign.
    while not pieces[-1].endswith(b"\n"):
        if requests in select.select([reading, requests], [], [])[0]:  # the parent has gone
            os.kill(fork, signal.SIGKILL)
            _exit(0)
        pieces.append(os.read(reading, _CHUNK))
        if not pieces[-1]:
            break
    os.close(reading)
    status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    if pieces[-1]:
        return b"".join(pieces)
    how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
    return encode({"ending": f"It {how}."})


def _run_and_tidy(run: Callable[[Answer], None], pipe: Any) -> None:
    """All forks share one view of the files, so each undoes its writes before it answers."""
    tidier = Tidier()

    def answer(line: bytes) -> None:
        tidier.restore()
        pipe.write(line)
        pipe.flush()

    run(answer)


def _run(
    session: Session,
    plan: Plan,
    compiler: PlantingCompiler,
    libraries: LoadedLibraries,
    extras: dict[str, Any],
    answer: Answer,
) -> None:
    """Make the run in this process, which ends with it."""
    process = os.getpid()

    def deliver(log: Log) -> None:
        if os.getpid() == process:  # and not a process that the script has forked
            log["head_start"] = libraries.news() | {"compile": compiler.misses}
            answer(encode({**log, **extras}))
        _exit(0)

    experiment = Experiment(plan, compiler, deliver)
    if "seconds" in plan and hasattr(signal, "setitimer"):
        ending = f"It was stopped after {plan['seconds']:.3g} s of processor time."
        signal.signal(signal.SIGPROF, lambda *_: experiment.finish(ending, out_of_time=True))
        signal.setitimer(signal.ITIMER_PROF, plan["seconds"])
    experiment.run(session)
