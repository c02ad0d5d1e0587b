"""Captioning metrics between the called and the true labels, which one paper reports.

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
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu.metrics.bleu import BLEU

_ORDERS = (1, 2, 3, 4)


def text_scores(scores: Scores, classes: Sequence[str]) -> dict[str, float]:
    """From 0 to 1, but CIDEr to 10. METEOR matches stems, and has no WordNet for synonyms."""
    called, truths = ([_words(classes[i]) for i in own] for own in (scores.called, scores.truth))
    hypotheses, references = ([" ".join(words) for words in own] for own in (called, truths))
    found = {}
    for order in _ORDERS:
        bleu = BLEU(max_ngram_order=order, smooth_method="none", tokenize="none")
        found[f"BLEU-{order}"] = min(1.0, bleu.corpus_score(hypotheses, [references]).score / 100)
    pairs = Counter(zip(references, hypotheses, strict=True))
    rouge = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=str.split))
    no_synonyms = SimpleNamespace(synsets=lambda _: [])
    each = {
        "ROUGE-L": [rouge.score(*pair)["rougeL"].fmeasure for pair in pairs],
        "METEOR, no synonyms": [
            single_meteor_score(true.split(), call.split(), wordnet=no_synonyms)
            for true, call in pairs
        ],
    }
    found |= {
        name: float(np.average(own, weights=list(pairs.values()))) for name, own in each.items()
    }
    return found | {"CIDEr": cider(called, truths)}


def cider(called: Sequence[Sequence[str]], truths: Sequence[Sequence[str]]) -> float:
    """Ten times the mean cosine between TF-IDF vectors of 1 to 4 words, weighted by the truths."""
    total = 0.0
    for order in _ORDERS:
        holding = Counter(gram for words in truths for gram in set(_grams(words, order)))
        for pair in zip(called, truths, strict=True):
            ours, theirs = (
                {
                    g: n * math.log(len(truths) / max(1, holding[g]))
                    for g, n in _grams(w, order).items()
                }
                for w in pair
            )
            lengths = math.hypot(*ours.values()) * math.hypot(*theirs.values())
            total += sum(v * theirs.get(gram, 0) for gram, v in ours.items()) / (lengths or 1)
    return 10 * total / len(_ORDERS) / len(truths)


def _words(label: str) -> list[str]:
    return re.findall(r"[^\W_]+", label.casefold())


def _grams(words: Sequence[str], order: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(words[start : start + order]) for start in range(len(words) - order + 1))
