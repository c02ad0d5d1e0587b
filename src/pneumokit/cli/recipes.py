"""`pneumokit recipes`."""

from typing import Annotated

from typer import Argument

from pneumokit.cli.terminal import say


def recipes(name: Annotated[str | None, Argument(help="The recipe to print.")] = None) -> None:
    """List the training recipes, or print one."""
    from pneumokit.training.recipe_files import read_settings, recipe_names, recipe_text

    if name is None:
        width = max(map(len, recipe_names()))
        lines = [f"{n:<{width}}  {read_settings(n)['description']}" for n in recipe_names()]
    else:
        lines = recipe_text(name).splitlines()
    for line in lines:
        say(line)
