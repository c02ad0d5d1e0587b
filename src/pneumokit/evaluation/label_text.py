"""Captioning metrics between the predicted and the true labels, which one paper reports.

They say little about short labels: a perfect label of two words has a BLEU-4 of 0.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from pneumokit.errors import needs_extra
from pneumokit.evaluation.metrics import Scores

with needs_extra("text"):
    from nltk.translate.meteor_score import single_meteor_score
    from nltk.util import ngrams
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu.metrics.bleu import BLEU

_ORDERS = (1, 2, 3, 4)


def text_scores(scores: Scores, classes: Sequence[str]) -> dict[str, float]:
    """From 0 to 1, but CIDEr to 10. METEOR matches stems, and has no WordNet for synonyms."""
    texts = [" ".join(re.findall(r"[^\W_]+", name.casefold())) for name in classes]
    hypotheses, references = ([texts[i] for i in own] for own in (scores.predicted, scores.truth))
    found = {}
    for order in _ORDERS:
        bleu = BLEU(max_ngram_order=order, smooth_method="none", tokenize="none")
        found[f"BLEU-{order}"] = min(1.0, bleu.corpus_score(hypotheses, [references]).score / 100)
    rouge = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=str.split))
    no_synonyms = SimpleNamespace(synsets=lambda _: [])
    # Films share a few pairs of labels, so each pair is scored once.
    pairs = Counter(zip(references, hypotheses, strict=True))
    each = {
        "ROUGE-L": [rouge.score(*pair)["rougeL"].fmeasure for pair in pairs],
        "METEOR, no synonyms": [
            single_meteor_score(*map(str.split, pair), wordnet=no_synonyms) for pair in pairs
        ],
        "CIDEr": [_cider(pair, Counter(references)) for pair in pairs],
    }
    weights = list(pairs.values())
    return found | {name: float(np.average(own, weights=weights)) for name, own in each.items()}


def _cider(pair: tuple[str, str], references: Counter[str]) -> float:
    """Ten times the mean cosine between two texts' TF-IDF vectors of 1 to 4 words."""

    def tf_idf(text: str, order: int) -> dict[tuple[str, ...], float]:
        vector = {}
        for gram, count in Counter(ngrams(text.split(), order)).items():
            holding = sum(n for one, n in references.items() if gram in ngrams(one.split(), order))
            vector[gram] = count * math.log(references.total() / max(1, holding))
        return vector

    total = 0.0
    for order in _ORDERS:
        ours, theirs = (tf_idf(text, order) for text in pair)
        lengths = math.hypot(*ours.values()) * math.hypot(*theirs.values())
        total += sum(v * theirs.get(gram, 0) for gram, v in ours.items()) / (lengths or 1)
    return 10 * total / len(_ORDERS)
