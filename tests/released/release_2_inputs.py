"""The generated films and settings from which release 0.2.0 made `format-2.tar.xz`."""

from making import ct_slices, dicom, phantom, save, spotted_table, texture, write_table

SETTINGS = {"backbone": "small-narrow", "image_size": 32, "epochs": 3, "pretrained": False}
SETTINGS |= {"gate": False, "batch_size": 4, "snapshots": 0, "optimiser": "sgd"}
CASCADE = {"cascade.layers": 1, "cascade.trees": 4, "cascade.leaves": 8}
SEARCH = {"learning_rate": "1e-4:1e-2"}


def write_films(root):
    spotted_table(root / "films", 24, boxes=True)
    rows = [["path", "label", "patient", "modality"]]
    for seed in range(40):
        ill = seed // 2 % 2
        save(root / "pairs" / f"{seed}.png", texture(seed, spot=(40, 50) if ill else None))
        rows.append(
            [f"{seed}.png", "pneumonia" if ill else "normal", seed // 2, ["CT", "CXR"][seed % 2]]
        )
    write_table(root / "pairs" / "films.csv", rows)


def new_film():
    return dicom(texture(99, spot=(40, 40)))


def new_series():
    return ct_slices(phantom(5, slices=12, lesion=[4, 5]))
