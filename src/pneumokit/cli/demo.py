"""`pneumokit demo`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Option

from pneumokit.cli.terminal import say
from pneumokit.errors import PneumokitError


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the picture goes.")] = Path(
        "pneumokit-demo"
    ),
) -> None:
    """Score a real chest radiograph and draw its heat map."""
    from pneumokit.inference.model import load_model
    from pneumokit.inference.prediction import notice

    film = Path(str(files("data_store") / "data" / "RG1_UNCR.dcm"))
    model = load_model()
    prediction = model.predict(film, heatmaps=out)
    if prediction.status != "assessed":
        raise PneumokitError(f"{film}: {prediction.reason}")
    say(f"Film:     {film.name}, a chest radiograph from the pydicom-data package")
    say(f"Result:   {prediction.headline()}")
    say(f"Outline:  {prediction.impression}")
    say(f"Picture:  {prediction.picture}")
    say()
    say("This film comes with no diagnosis. Other opacities, such as masses, raise the score too.")
    say(notice(model.classes))
    say("Score your own films with: pneumokit predict FILE_OR_FOLDER --heatmaps pictures")
