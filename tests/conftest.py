import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from making import PLAIN_LOOK, QUICK, ct_slices, phantom, save_series, spotted_table

import pneumokit

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_data_folder(tmp_path_factory):
    """So that no test leaves a key or a database in the real home."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("PNEUMOKIT_TEST_DATA"):
        pytest.skip("PNEUMOKIT_TEST_DATA does not name a folder of real films")
    return Path(os.environ["PNEUMOKIT_TEST_DATA"]).absolute()


@pytest.fixture(scope="session")
def bundled():
    return pneumokit.load_model()


@pytest.fixture(scope="session")
def spotted(tmp_path_factory):
    return spotted_table(tmp_path_factory.mktemp("spotted"), 160, boxes=True)


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    return spotted_table(tmp_path_factory.mktemp("unseen"), 60, first_seed=1000, boxes=True)


@pytest.fixture(scope="session")
def finished_run(spotted, tmp_path_factory):
    settings = QUICK | {"epochs": 12, "augment.text": 0}
    return pneumokit.train(spotted, tmp_path_factory.mktemp("runs") / "spots", settings=settings)


@pytest.fixture(scope="session")
def ct_run(tmp_path_factory):
    """Trained on class folders of whole series, whose lesions are on a third of the slices."""
    root = tmp_path_factory.mktemp("series")
    for seed in range(20):
        lesion = range(seed % 5, seed % 5 + 3) if seed % 2 else ()
        volume = phantom(seed, slices=9, lesion=lesion)
        volume = np.roll(volume, np.random.default_rng(seed).integers(-3, 4, 2), (1, 2))
        datasets = ct_slices(volume, PatientID=f"P{seed}")
        save_series(root / ("pneumonia" if lesion else "normal") / str(seed), datasets)
    settings = QUICK | {"backbone": "resnet10t", "epochs": 8, "gate": True, "test_share": 0}
    return pneumokit.train(root, root.with_name("ct-run"), settings=settings | PLAIN_LOOK)
