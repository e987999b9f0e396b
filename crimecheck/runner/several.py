"""Several scenarios in one go, on the same workers and in one session of the store."""

import contextlib
from collections.abc import Iterator
from typing import Any

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.registry import Recipe
from crimecheck.runner.expectations import require_expectations
from crimecheck.runner.result import Run
from crimecheck.runner.run import require_store, run_study, study_of, workers_for
from crimecheck.runner.stored import keeping
from crimecheck.storage.database import Store, StoreError, StorePath
from crimecheck.storage.writing import StoreSession


class Selected(list[Recipe]):
    """The scenarios that a command found, with its `selection`: what it was asked for."""

    def __init__(self, recipes: list[Recipe], selection: str) -> None:
        super().__init__(recipes)
        self.selection = selection


@contextlib.contextmanager
def noting_failure(store: StorePath | None, selection: str) -> Iterator[None]:
    """Load the scenarios inside it. If that fails, the store learns that they were asked for.

    Otherwise a file that no longer imports would leave last night's runs to pass for tonight's.
    """
    try:
        yield
    except BaseException:
        if store is not None:
            with contextlib.suppress(StoreError), Store(store) as opened:  # none is made for this
                StoreSession(opened, selection).open()
        raise


def run_several(
    recipes: list[Recipe],
    *,
    selection: str,
    twin: bool | None,
    will_check: bool,
    replicates: int | None,
    seed: int,
    level: float,
    n_jobs: int,
    timeout: float | None,
    variance_reduction: bool,
    rebuild: bool,
    allow_crime: str | None,
    store: StorePath | None,
    fresh: bool,
    holdout: bool,
    scheduler: Any,
) -> tuple[list[Run], dict[str, str]]:
    """The runs, and by name the errors of the scenarios that broke. A lone scenario's is raised.

    selection: what was asked for, by which a store notices that a scenario has vanished.
    twin: None for wherever there is a model.
    will_check: whether a fault in a scenario's `expect` should be found before its fits.
    The rest are as in `cc.run`.
    """
    require_store(store, holdout)
    runs, errors = [], {}
    with (
        workers_for(n_jobs, timeout, scheduler) as workers,
        keeping(store, selection, fresh) as keeper,
    ):
        for recipe in recipes:
            try:
                study = study_of(recipe, seed, level, timeout, rebuild, holdout)
                if will_check:
                    require_expectations(
                        recipe.name, recipe.expect, study.tabulator.shapes, study.scenario.metrics
                    )
                run = run_study(
                    study,
                    replicates,
                    workers,
                    twin=study.scenario.model is not None if twin is None else twin,
                    variance_reduction=variance_reduction,
                    allow_crime=allow_crime,
                    keeper=keeper,
                )
                runs.append(run)
            except CrimecheckError as error:
                if keeper is not None:
                    keeper.note_error(recipe.name, holdout, error)
                if len(recipes) == 1:
                    raise
                errors[recipe.name] = str(error)  # one broken scenario does not cost the others
    return runs, errors
