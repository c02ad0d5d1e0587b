import os
from pathlib import Path

import pytest
from hypothesis import settings
from making import QUICK, spotted_table

import pneumokit

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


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
