"""Metrics and a data set's issues on the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from pneumokit.cli.terminal import say
from pneumokit.datasets.checks.issues import Issue, grouped
from pneumokit.evaluation.wording import HEADLINE_METRICS, METRIC_NAMES, estimate_text

_EXAMPLES = 3


def show_metrics(metrics: Mapping[str, Any]) -> None:
    """Each model's headline metrics, then whatever makes them untrustworthy."""
    split = "all films" if metrics["split"] == "all" else f"{metrics['split']} split"
    for results in metrics.get("models", [metrics]):
        films = results["films"]
        say(
            f"{results['model']['name']}, {split}: {films['assessed']} assessed, "
            f"{films['not_assessed']} not assessed, {films['unreadable']} unreadable"
        )
        for key in filter(results.__contains__, HEADLINE_METRICS):
            say(f"  {METRIC_NAMES[key]:<12} {estimate_text(results[key], key)}")
        for row in results.get("outputs", {}).values():
            say(f"  {row['name']} (n = {row['films']}): {estimate_text(row, 'mean')}")
    for pair in metrics.get("comparisons", []):
        if pair["metric"] == "auc" and pair["p_holm"] is not None:
            _show_difference("AUC", pair)
    for row in metrics.get("modalities", {}).get("rows", []):
        say(f"  Accuracy, {row['name']} ({row['films']}): {estimate_text(row['accuracy'])}")
    for name, value in metrics.get("text", {}).items():
        say(f"  {name:<22} {value:.3f}")
    issues = [Issue(**fields) for fields in metrics["findings"]]
    show_issues([issue for issue in issues if issue.spoils_metrics])
    say()


def show_comparison(metrics: Mapping[str, Any]) -> None:
    """One line a recipe, then the pairs that differ."""
    width = max(len(row["recipe"]) for row in metrics["recipes"]) + 2
    say(
        f"{'Recipe':<{width}}{'Accuracy':<23}{'ROC AUC':<24}"
        "Published  Epochs  Pixels      MB      ms"
    )
    for row in metrics["recipes"]:
        published = f"{row['published_accuracy']:.1%}" if row["published_accuracy"] else "-"
        if row["not_run"]:
            say(f"{row['recipe']:<{width}}{'not run: no weights':<47}{published:>9}")
            continue
        estimates = f"{estimate_text(row['accuracy']):<23}{estimate_text(row['auc'], 'auc'):<24}"
        costs = f"{row['epochs']:>8}{row['image_size']:>8}"
        costs += f"{row['megabytes']:>8.1f}{row['milliseconds']:>8.1f}"
        say(f"{row['recipe']:<{width}}{estimates}{published:>9}{costs}")
    for pair in metrics["comparisons"]:
        if pair["metric"] == "accuracy" and pair["p_holm"] < 0.05:
            _show_difference("accuracy", pair)
    caveats = [text for row in metrics["recipes"] for text in row.get("caveats", {}).values()]
    for caveat in dict.fromkeys(caveats):
        say(f"WARNING: {caveat}")


def _show_difference(name: str, pair: Mapping[str, Any]) -> None:
    gap = estimate_text(pair["difference"], pair["metric"])
    say(
        f"Difference in {name}, {pair['first']} minus {pair['second']}: {gap}, "
        f"Holm-adjusted p = {pair['p_holm']:.2g}"
    )


def show_issues(issues: Sequence[Issue]) -> None:
    """Issues of one kind together, with a few examples and what to do."""
    for group in grouped(issues):
        first = group[0]
        heading = f"{first.severity.upper()}: {first.kind.replace('_', ' ')}"
        if len(group) > 1:
            heading += f" ({len(group)})"
        say()
        say(heading)
        shown = group[:_EXAMPLES] if first.paths else group
        for issue in shown:
            say(f"  {issue.message}")
            for path in issue.paths[:_EXAMPLES]:
                say(f"    {path}")
        if len(group) > len(shown):
            say(f"  ... and {len(group) - len(shown)} more, which the JSON lists.")
        say(f"  What to do: {first.advice}")
