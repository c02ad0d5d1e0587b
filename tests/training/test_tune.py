import csv
import subprocess
import time

import pytest
from making import QUICK, command, run

import pneumokit
from pneumokit.errors import UsageError
from pneumokit.training.recipe_files import load_recipe

SETTINGS = QUICK | {"backbone": "small-narrow", "image_size": 32, "epochs": 3}


def trials_in(folder):
    with (folder / "trials.csv").open() as file:
        return list(csv.DictReader(file))


def test_it_prunes_resumes_and_writes_the_best_recipe(spotted, tmp_path):
    options = {"settings": SETTINGS, "search": {"learning_rate": "1e-7:1e-2", "batch_size": "8,16"}}
    pneumokit.tune(spotted, tmp_path, trials=3, **options)
    first = trials_in(tmp_path)
    best = pneumokit.tune(spotted, tmp_path, trials=9, **options)
    trials = trials_in(tmp_path)
    assert trials[:3] == first
    assert len({trial["learning_rate"] for trial in trials}) == 9
    assert {trial["state"] for trial in trials} == {"complete", "pruned"}
    winner = min(
        (t for t in trials if t["state"] == "complete"), key=lambda t: float(t["validation loss"])
    )
    assert load_recipe(best.recipe).learning_rate == float(winner["learning_rate"]) > 1e-5
    with pytest.raises(UsageError, match="another recipe"):
        pneumokit.tune(spotted, tmp_path, settings=SETTINGS)


def test_workers_share_a_study_and_take_over_a_killed_ones_trial(spotted, tmp_path):
    sets = [f"--set={key}={value}" for key, value in (SETTINGS | {"epochs": 6}).items()]
    arguments = ["tune", spotted, "--out", tmp_path, "--trials", 4, *sets]
    with subprocess.Popen(command(*arguments), stderr=subprocess.DEVNULL) as doomed:
        while not (tmp_path / "trials/0/work/checkpoint.safetensors").exists():
            assert doomed.poll() is None
            time.sleep(0.01)
        doomed.kill()
    with subprocess.Popen(command(*arguments), stderr=subprocess.DEVNULL) as other:
        assert run(*arguments).returncode == 0
    assert other.returncode == 0
    lost, *trials = trials_in(tmp_path)
    assert (lost["state"], len(trials)) == ("fail", 4)
    assert lost["learning_rate"] == trials[0]["learning_rate"]
    assert len({trial["learning_rate"] for trial in trials}) == 4


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"image_size": "64,96"}, "cannot search"),
        ({"dropuot": "0:0.5"}, "Did you mean 'dropout'"),
        ({"dropout": "0.5:0.1"}, "give LOW:HIGH"),
    ],
)
def test_a_mistaken_search_is_explained(spotted, tmp_path, search, message):
    with pytest.raises(UsageError, match=message):
        pneumokit.tune(spotted, tmp_path, search=search)
