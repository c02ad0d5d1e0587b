import numpy as np
import pytest

from pneumokit.evaluation.label_text import text_scores
from pneumokit.evaluation.metrics import Scores


def scored(predicted):
    scores = Scores(np.array([0, 0, 1, 1]), np.zeros((4, 2)), np.array(predicted), np.arange(4))
    return text_scores(scores, ("viral pneumonia", "Bacterial-pneumonia"))


def test_perfect_two_word_labels_score_as_worked_out_by_hand():
    # METEOR loses 0.5 * (1 chunk / 2 words) ** 3, and two of CIDEr's four orders are empty.
    expected = {"BLEU-1": 1, "BLEU-2": 1, "BLEU-3": 0, "BLEU-4": 0, "ROUGE-L": 1, "CIDEr": 5}
    assert scored([0, 0, 1, 1]) == pytest.approx(expected | {"METEOR, no synonyms": 0.9375})


def test_a_wrong_label_earns_credit_for_a_shared_word_but_not_in_cider():
    found = scored([0, 0, 1, 0])
    assert [found[name] for name in ("BLEU-1", "ROUGE-L", "CIDEr")] == pytest.approx(
        [7 / 8, 7 / 8, 3.75]
    )
