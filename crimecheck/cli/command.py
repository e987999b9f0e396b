"""What is true of every command: settings, repeated options, safe outputs, and how it ends."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from crimecheck.cli.options import OUTPUTS, REPORTS
from crimecheck.cli.output import (
    EXIT_STATUS,
    output_to_stderr,
    own_warnings_in_plain_words,
    show_error,
    show_reply,
)
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outputs import guarding
from crimecheck.core.report_files import report_paths
from crimecheck.core.settings import SETTINGS, setting

# The settings that name files which no output may replace.
_STORES = ("store", "baseline")


class Command(TyperCommand):
    """Wraps a function that takes options and returns a `Reply`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse an option that is given twice and can take only one value."""
        # The parser would keep the last of two values, and drop the first in silence.
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not _may_repeat(option):
                names = "/".join([option.opts[0], *option.secondary_opts])
                ctx.fail(f"{names} is given {count} times, and takes one value.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> None:
        """Apply the settings, guard the outputs, run the command, and print its reply.

        A `CrimecheckError` is bad input, and gets one line. Any other error is a bug, and keeps its
        traceback.
        """
        as_json = ctx.params.get("as_json", False)
        try:
            _apply_settings(ctx)
            outputs = ctx.meta.get(OUTPUTS, {})
            if reports := ctx.meta.get(REPORTS):
                report_paths(reports)  # a manuscript is refused before any work
            with (
                guarding(outputs.values(), _inputs(ctx.params, outputs)),
                own_warnings_in_plain_words(),
                output_to_stderr() if as_json else contextlib.nullcontext(),
            ):
                reply = super().invoke(ctx)
        except CrimecheckError as error:
            show_error(error, as_json)
            raise typer.Exit(EXIT_STATUS["bad-input"]) from None
        show_reply(reply, as_json, written=outputs.values())
        raise typer.Exit(EXIT_STATUS[reply.status])


def _may_repeat(option: Any) -> bool:
    """A list gathers its values, and a flag with no opposite means the same each time."""
    is_plain_flag = getattr(option, "is_flag", False) and not option.secondary_opts
    return bool(option.multiple or is_plain_flag)


def was_typed(context: Any, name: str) -> bool:
    """Whether the command line itself gave this option."""
    return getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"


def _apply_settings(context: Any) -> None:
    """An option that was not typed takes the setting of its name, where there is one."""
    for name in SETTINGS.keys() & context.params.keys():
        if not was_typed(context, name) and (value := setting(name)) is not None:
            context.params[name] = str(value) if isinstance(value, Path) else value


def _inputs(options: dict[str, Any], outputs: dict[str, Path]) -> Iterator[str]:
    """Every word of the command that may name a file to read, and the stores in the settings."""
    if not outputs:
        return
    values = [value for name, value in options.items() if name not in outputs]
    for value in [*values, *map(setting, _STORES)]:
        for word in value if isinstance(value, list | tuple) else [value]:
            if isinstance(word, str | Path):
                # file.py::function and runs.db@baseline name their files too.
                yield from {str(word), str(word).partition("::")[0], str(word).rpartition("@")[0]}
