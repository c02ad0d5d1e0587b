"""`pneumokit explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from pneumokit.cli.options import Force
from pneumokit.cli.terminal import say
from pneumokit.errors import PneumokitError


def explain(
    paths: Annotated[list[Path], Argument(metavar="PATH", help="Films, or folders of them.")],
    run: Annotated[Path, Option("--run", metavar="RUN", help="A finished run's folder.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the pictures go.")] = Path(
        "explanations"
    ),
    classes: Annotated[
        list[str] | None,
        Option("--class", metavar="NAME", help="A class, or `all`. Default: the model's call."),
    ] = None,
    epochs: Annotated[
        list[str] | None, Option("--epoch", metavar="N", help="A saved epoch. Default: `final`.")
    ] = None,
    grid: Annotated[
        bool, Option("--grid", help="Draw the films together, across classes and epochs.")
    ] = False,
    force: Force = False,
) -> None:
    """Draw Grad-CAM pictures for any class and saved epoch."""
    from pneumokit.training.explaining.explain import explain as draw

    results = draw(
        paths, run, out, classes=classes or (), epochs=epochs or (), grid=grid, force=force
    )
    if not results:
        raise PneumokitError(f"Found no films in {', '.join(map(str, paths))}.")
    for result in results:
        say(f"{result.prediction.path}: {result.prediction.headline()}")
        for picture in result.pictures:
            say(f"  {picture}")
    raise Exit(int(any(result.prediction.status == "error" for result in results)))
