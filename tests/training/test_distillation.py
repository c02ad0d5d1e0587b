import math

import pytest
import torch
from making import QUICK, spotted_table
from safetensors.torch import load_file

import pneumokit
from pneumokit.errors import MissingWeightsError, UsageError
from pneumokit.training.distillation import logit_distillation, map_distillation
from pneumokit.training.fitting import loop

DISTILLED = QUICK | {"backbone": "small-narrow", "teacher.backbone": "small-narrow"}


def test_the_distillation_losses_have_the_values_worked_out_by_hand():
    student, teacher = (torch.tensor([[0, 2 * math.log(odds)]]) for odds in (1 / 4, 3))
    expected = -4 * (0.25 * math.log(0.8) + 0.75 * math.log(0.2))
    assert logit_distillation(student, teacher).item() == pytest.approx(expected)
    student, teacher = torch.full((1, 1, 4, 4), 0.4), torch.full((1, 1, 6, 6), 0.9)
    expected = -(0.9 * math.log(0.4) + 0.1 * math.log(0.6))
    assert map_distillation(student.logit(), teacher.logit()).item() == pytest.approx(expected)


def test_a_student_that_sees_no_label_learns_finding_and_place(spotted, unseen, tmp_path):
    settings = DISTILLED | {
        "teacher.share": 1,
        "epochs": 12,
        "augment.text": 0,
        "teacher.epochs": 12,
    }
    settings |= {"teacher.learning_rate": 1e-3, "teacher.backbone_rate": 1}
    model = pneumokit.train(spotted, tmp_path / "run", settings=settings).model
    found = pneumokit.evaluate(unseen, tmp_path / "out", model=model)
    assert found["auc"]["value"] > 0.9
    assert found["heat_map"]["hits"]["value"] > 0.9
    assert "distillation from small-narrow" in pneumokit.load_model(model).card.methods


def test_a_run_stopped_in_the_teacher_and_in_the_student_ends_as_an_unbroken_one(
    tmp_path, monkeypatch
):
    table, settings = spotted_table(tmp_path, 24), DISTILLED | {"teacher.epochs": 2, "epochs": 2}
    end_epoch, ended = loop._end_epoch, []
    pneumokit.train(table, tmp_path / "unbroken", settings=settings)

    def stop_after_a_first_epoch(state, recipe, run, *rest):
        end_epoch(state, recipe, run, *rest)
        ended.append(run.path.name)
        if len(state.history) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_end_epoch", stop_after_a_first_epoch)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            pneumokit.train(table, tmp_path / "broken", settings=settings, resume=True)
    pneumokit.train(table, tmp_path / "broken", resume=True)
    assert ended == ["teacher", "teacher", "broken", "broken"]
    weights = [load_file(tmp_path / run / "weights.safetensors") for run in ("broken", "unbroken")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [("resnet18x", UsageError, "resnet18"), ("small-wide", MissingWeightsError, "the teacher")],
)
def test_a_teacher_that_cannot_be_had_stops_the_run_before_it_starts(
    name, error, message, finished_run, spotted, tmp_path
):
    settings = {"weights": str(finished_run.folder / "weights.safetensors")}
    with pytest.raises(error, match=message):
        pneumokit.train(spotted, tmp_path / "run", settings=settings | {"teacher.backbone": name})
    assert not (tmp_path / "run").exists()
