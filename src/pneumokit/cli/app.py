"""The `pneumokit` command. Each command imports what it needs when it runs, to start fast."""

import logging
import sys
import warnings
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from pneumokit.cli import clinic, demo, evaluation, predict, training
from pneumokit.errors import PneumokitError, UsageError
from pneumokit.progress import printable

# Plain help, since Rich's shows each flag as if it took a value.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class _StrictCommand(TyperCommand):
    """Refuses two values for an option that takes one, where the last would silently win."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        occurrences: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for option, count in Counter(occurrences).items():
            if count > 1 and not (option.multiple or option.is_flag):
                raise UsageError(f"{option.opts[0]} takes one value, but was given {count} times.")
        return super().parse_args(ctx, args)


for command in (
    demo.demo,
    predict.predict,
    training.train,
    evaluation.evaluate,
    evaluation.calibrate,
    evaluation.audit,
    training.explain,
    training.compare,
    training.tune,
    training.recipes,
    clinic.serve,
    clinic.pacs,
):
    app.command(cls=_StrictCommand)(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"pneumokit {version('pneumokit')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Find pneumonia on chest X-rays and CT. For research only; not a medical device."""


def main() -> None:
    """Run a command. The exit status is 1 when an input failed, and 2 for wrong usage."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # pydicom's warnings quote header values. Every fault that matters gets a line of our own.
    warnings.filterwarnings("ignore", module=r"pydicom|highdicom|pynetdicom|PIL")
    logging.getLogger("pydicom").propagate = False
    try:
        app()
    except (PneumokitError, OSError) as error:
        lines = map(printable, str(error).splitlines())
        print("Error:", "\n".join(lines), file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
