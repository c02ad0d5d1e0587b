"""`pneumokit audit`."""

import json
from typing import Annotated

from typer import Exit, Option

from pneumokit.cli.options import Columns, Data, LabelMap, Positive, label_options
from pneumokit.cli.readout import show_issues
from pneumokit.cli.terminal import say


def audit(
    data: Data,
    as_json: Annotated[bool, Option("--json", help="Print every finding as JSON.")] = False,
    label_map: LabelMap = None,
    columns: Columns = None,
    positive: Positive = None,
) -> None:
    """Find leaks, duplicates and shortcuts in labelled films."""
    from pneumokit.datasets.checks.audit import audit as run_audit
    from pneumokit.datasets.summary import summary_lines

    result = run_audit(data, **label_options(label_map, columns, positive))
    if as_json:
        say(json.dumps(result.to_dict()))
    else:
        for line in ("Data:", *summary_lines(result.data)):
            say(line)
        show_issues(result.findings)
        say()
        say(
            "Films or patients leak across splits."
            if result.has_leak
            else "No leak across splits was found."
        )
    unreadable = any(finding.kind == "unreadable" for finding in result.findings)
    raise Exit(1 if result.has_leak or unreadable else 0)
