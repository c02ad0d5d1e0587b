"""Figures and findings on the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from pneumokit.cli.terminal import say
from pneumokit.datasets.findings import Finding, grouped
from pneumokit.evaluation.wording import HEADLINE_METRICS, METRIC_NAMES, estimate_text

_EXAMPLES = 3


def show_metrics(metrics: Mapping[str, Any]) -> None:
    """Each model's headline figures, then whatever makes them untrustworthy."""
    split = "all films" if metrics["split"] == "all" else f"{metrics['split']} split"
    for results in metrics.get("models", [metrics]):
        films = results["films"]
        say(
            f"{results['model']['name']}, {split}: {films['assessed']} assessed, "
            f"{films['not_assessed']} not assessed, {films['unreadable']} unreadable"
        )
        for key in HEADLINE_METRICS:
            say(f"  {METRIC_NAMES[key]:<12} {estimate_text(results[key], key)}")
    for pair in metrics.get("comparisons", []):
        if pair["metric"] == "auc" and pair["p_holm"] is not None:
            gap = estimate_text(pair["difference"], "auc")
            say(f"AUC of {pair['first']} less {pair['second']}: {gap}, p = {pair['p_holm']:.2g}")
    findings = [Finding(**finding) for finding in metrics["findings"]]
    show_findings([finding for finding in findings if finding.spoils_figures])
    say()


def show_findings(findings: Sequence[Finding]) -> None:
    """Findings of one kind together, with a few examples and what to do."""
    for group in grouped(findings):
        first = group[0]
        say()
        say(
            f"{first.severity.upper()}: {first.kind.replace('_', ' ')}"
            + f" ({len(group)})" * (len(group) > 1)
        )
        shown = group[:_EXAMPLES] if first.paths else group
        for finding in shown:
            say(f"  {finding.message}")
            for path in finding.paths[:_EXAMPLES]:
                say(f"    {path}")
        if len(group) > len(shown):
            say(f"  ... and {len(group) - len(shown)} more, which the JSON lists.")
        say(f"  What to do: {first.advice}")
