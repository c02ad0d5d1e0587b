"""Make a run's model the bundled one, with a note of all else that helped to choose it.

python scripts/bundle.py RUN
"""

import sys
from dataclasses import replace

import pneumokit
from pneumokit.inference.model_file import BUNDLED, write_model_file

SELECTION_DATA = [
    "The recipe was chosen on the validation splits of Kermany, RSNA, QaTa-COV19 and six outside "
    "sources, and on the training split of Cohen's COVID-19 Image Data Collection. The model did "
    "not learn from the last two.",
    "Prototypes scored on the Kermany, RSNA, QaTa-COV19 and Cohen test films, and on outside "
    "normals, shaped its recipe. Five earlier models were scored on the Kermany, RSNA and Cohen "
    "test films.",
    "The gate, which decides which films are assessed, learned from the training splits of "
    "Kermany, RSNA, Cohen and COVID-CT, and from the COVID-19 Radiography Database, COVID-QU-Ex, "
    "COVID-CT-MD and images of other body parts.",
]

if __name__ == "__main__":
    file = pneumokit.load_model(sys.argv[1]).file
    card = replace(file.card, selection_data=SELECTION_DATA)
    write_model_file(BUNDLED / "pneumonia.onnx", file.path.read_bytes(), card)
