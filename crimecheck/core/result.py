"""What every result has in common, whichever call made it."""

from typing import TYPE_CHECKING, Any, ClassVar

from crimecheck.core.display import as_html, as_text, jsonable
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.readable import titled
from crimecheck.core.status import Status

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """An answer that prints well, and turns into a sentence, a table and a JSON document.

    A subclass supplies `sentence`, `describe`, `to_frame`, and `json_keys` or its own `json_items`.
    As a dataclass it needs `repr=False`.
    """

    # The attributes that `to_dict` gives, in order.
    json_keys: ClassVar[tuple[str, ...]] = ()

    # Declared for the type checker alone, so that a subclass may use a field or a property.
    if TYPE_CHECKING:

        @property
        def sentence(self) -> str:
            """The answer, in plain words."""

    def describe(self) -> list[Any]:
        """Sentences (plain text, never markup) and DataFrames, in reading order."""
        raise NotImplementedError

    def to_frame(self) -> "pd.DataFrame":
        """The main table."""
        raise NotImplementedError

    def json_items(self) -> dict[str, Any]:
        """What `to_dict` gives, by key. The values may still be tables and other results."""
        return {key: getattr(self, key) for key in self.json_keys}

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints, in JSON's own types. Missing values are None."""
        return dict(jsonable(self.json_items()))

    def __repr__(self) -> str:
        return "\n\n".join(as_text(block) for block in self._blocks())

    def _repr_html_(self) -> str:
        return "\n".join(as_html(block) for block in self._blocks())

    def _blocks(self) -> list[Any]:
        return [titled(block) if isinstance(block, str) else block for block in self.describe()]


class Judgement(Result):
    """A result that passes, fails or is undecided. A subclass also supplies `status`."""

    if TYPE_CHECKING:

        @property
        def status(self) -> Status:
            """Whether it failed, is undecided or passed."""

    @property
    def ok(self) -> bool:
        """Whether it passed. An undecided result did not."""
        return self.status == "passed"


def require_result(result: object) -> None:
    """Refuse anything else, such as a list of results. The table of `cc.score` counts as one."""
    if not (isinstance(result, Result) or isinstance(getattr(result, "sentence", None), str)):
        raise CrimecheckError(
            "This takes a result of crimecheck's, such as cc.run's or cc.audit's; "
            f"got {type(result).__name__}."
        )
