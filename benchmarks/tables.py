"""Running a measurement in a new process, and printing Markdown tables."""

import json
import subprocess
import sys
from pathlib import Path

import probflux as pf

HERE = Path(__file__).parent
PICTURES = HERE.parent / "docs/pictures"
PEERS = HERE / ".venv/bin/python"


def run(*arguments, python=sys.executable):
    command = [python, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=HERE.parent).stdout)


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def answers(questions, only):
    """Print a table of questions, each of which returns its result and its true error as text."""
    header("question", "true error", "claimed", "seconds")
    for name, ask in questions.items():
        if not only or any(part in name for part in only):
            try:
                found, true = ask()
                row(name, true, f"{found.error:.3%}", f"{found.report.seconds:.2f}")
            except (pf.NotConverged, pf.ModelError, pf.NoSteadyState) as miss:
                row(name, f"refused: {miss}", "", "")


def label(name, runs):
    return name if all(run["converged"] for run in runs) else f"{name} (not converged)"


def figures(run):
    return f"{run['true']:.3%}", f"{run['claimed']:.3%}", f"{run['seconds']:.0f}", f"{run['gib']:.1f}"
