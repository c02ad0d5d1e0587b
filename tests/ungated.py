"""The bundled network under other cards, for tests that need a model but not a trained one."""

from dataclasses import replace

import pneumokit
from pneumokit.inference.model_file import write_model_file


def ungated_model(path, **fields):
    """Write a model file that scores any image, with these fields of its card changed."""
    file = pneumokit.load_model().file
    write_model_file(path, file.path.read_bytes(), replace(file.card, gate=False, **fields))
    return path
