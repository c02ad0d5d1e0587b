"""Rebuild one paper's table and, where its protocol leaks, show what the leak is worth.

    python scripts/reproduce.py {ipef,transfer,mish,hybrid} DATA OUT [--only PATTERN] ...

Other options go to `pneumokit compare`. Run it again to resume.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

# For each paper: the films that it splits, and its leak.
PROTOCOLS = {
    "ipef": ("given", None),
    "transfer": ("given", None),
    "mish": ("pooled", "split-by-film"),
    "hybrid": ("train-only", "copies-before-split"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("paper", choices=PROTOCOLS)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", action="append", metavar="PATTERN", help="some of its recipes")
    options, rest = parser.parse_known_args()
    splits, leak = PROTOCOLS[options.paper]
    accuracies = []
    for way in filter(None, ("none", leak)):
        out = options.out / ("honest" if way == "none" else "leaky")
        command = [sys.executable, "-m", "pneumokit", "compare", options.data, "--out", str(out)]
        command += [f"--recipe={pattern}" for pattern in options.only or [f"{options.paper}-*"]]
        status = subprocess.run(
            [*command, f"--set=splits={splits}", f"--set=leak={way}", *rest]
        ).returncode
        # 1 also stands for a table in which some rows could not be run.
        if status not in (0, 1) or not (out / "metrics.json").exists():
            sys.exit(status)
        rows = json.loads((out / "metrics.json").read_text())["recipes"]
        accuracies.append(
            {row["recipe"]: row["accuracy"]["value"] for row in rows if not row["not_run"]}
        )
    if leak:
        honest, leaky = accuracies
        print("\nWhat the leak is worth, in points of accuracy:")
        for name in honest:
            print(f"  {name}: {100 * (leaky[name] - honest[name]):+.1f}")


if __name__ == "__main__":
    main()
