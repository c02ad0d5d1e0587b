import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
import torch
from clinic_making import free_port, until
from making import PLAIN_LOOK, QUICK
from safetensors.torch import load_file

import pneumokit

# The command line, with each process noting its own weights after every epoch.
WATCHED = """
import os
from safetensors.torch import save_file
from pneumokit.cli.app import main
from pneumokit.training.fitting import loop

def end_epoch(state, *others, real=loop._end_epoch):
    weights = {k: v.detach().contiguous() for k, v in state.network.named_parameters()}
    save_file(weights, f"{os.path.dirname(__file__)}/rank-{os.environ['RANK']}.safetensors")
    real(state, *others)

loop._end_epoch = end_epoch
main()
"""


def test_two_processes_resume_after_one_is_killed_and_learn_as_one_does(spotted, unseen, tmp_path):
    out = tmp_path / "run"
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launch += ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    (tmp_path / "watched.py").write_text(WATCHED)
    launch += [tmp_path / "watched.py", "train", spotted, "--out", out, "--resume"]
    settings = QUICK | PLAIN_LOOK | {"backbone": "resnet10t", "image_size": 48, "epochs": 12}
    settings |= {"batch_size": 16, "device": "cpu"}
    launch += [f"--set={key}={value}" for key, value in settings.items()]
    with subprocess.Popen(launch, stderr=subprocess.DEVNULL) as first:
        until(
            lambda: first.poll() is not None or (out / "work/checkpoint.safetensors").exists(), 300
        )
        os.kill(psutil.Process(first.pid).children()[-1].pid, signal.SIGKILL)
    assert first.returncode != 0
    second = subprocess.run(launch, capture_output=True, text=True)
    assert second.returncode == 0, second.stderr
    assert second.stderr.count("Resuming after") == second.stdout.count("Model:") == 1
    # Each saw different films, so only an exchange of gradients keeps them equal.
    ranks = (load_file(tmp_path / f"rank-{rank}.safetensors") for rank in (0, 1))
    torch.testing.assert_close(*ranks, rtol=0, atol=0)

    alone = pneumokit.train(spotted, tmp_path / "alone", settings=settings)
    assert {p.name for p in out.iterdir()} == {p.name for p in alone.folder.iterdir()}
    assert len(json.loads((out / "metrics.json").read_text())["history"]) == 12
    two, one = pneumokit.evaluate(unseen, tmp_path / "e", model=[out, alone.model])["models"]
    assert two["auc"]["value"] == pytest.approx(one["auc"]["value"], abs=0.03)
    assert two["auc"]["value"] > 0.95
