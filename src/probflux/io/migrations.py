"""Migrating a file of an earlier format to the latest. This works on JSON, and knows no classes.

Formats 1 and 2 wrote each record as {"Name": {fields}}. Format 1 differs from 2 only by having no labels.
"""

import re
from collections.abc import Iterator
from typing import Any

from probflux.language.expression import FUNCTIONS

# The names of formats 1 and 2 whose kind in format 3 is the same word in lower case.
_LOWERED = """
    Density Evolution Passage Sweep Report Check Domain Gaussian Mixture Conditional Chart Frame Window
    Proposal Pushforward Velocity Guarded Sum Adaptive Quadratic Perceptron Pursuit Products Separable
""".split()
# Every name of formats 1 and 2, with its kind in format 3.
# fmt: off
_KINDS = {name: name.lower() for name in _LOWERED} | {
    # Models and starts
    "equations": "text_model", "functions": "function_model", "law": "user_law", "custom": "user_network",
    "Confined": "truncated_law",
    # Distributions
    "Table": "spline_density", "Gaussians": "mixture_density", "GaussianMixture": "gaussian_mixture",
    "Fitted": "score_density", "Chains": "mcmc_density", "Pushed": "flow_density", "Fit": "network_fit",
    # Evolutions and exits
    "Snapshots": "grid_evolution", "MovingGaussians": "gaussian_evolution", "Stages": "score_evolution",
    "Stage": "score_window", "Flow": "flow_evolution", "Stream": "flow_map", "Exits": "exit_times",
    # Networks
    "Region": "training_region", "SoftplusSum": "softplus_sum", "TensorProduct": "tensor_product",
    "Anchored": "over_window", "Parted": "mixture_over_window", "Slice": "at_fixed_time",
    "InFrame": "initial_network",
}
# fmt: on
# The fields whose names changed. One that becomes None is dropped, since it follows from the others.
_FIELDS: dict[str, dict[str, str | None]] = {
    "Density": {"shape": "distribution", "sde": "model"},
    "Evolution": {"course": "solution", "sde": "model"},
    "Passage": {"exits": "solution", "sde": "model"},
    "Sweep": {"sde": "model"},
    "Gaussian": {"cov": "covariance"},
    "Gaussians": {"factors": None},
    "Table": {"space": "domain"},
    "Chains": {"z": "points"},
    "Stages": {"stages": "windows"},
    "Flow": {"streams": "maps"},
    "Pushforward": {"streams": "maps"},
    "Pushed": {"fit": "pushforward"},
    "Stream": {"network": "velocity"},
}
# The fields that an earlier file may lack, with the values that they then take.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "Report": {"failure": ""},
    "Exits": {"mean_square": None},
    "equations": {"labels": {"kind": "mapping", "entries": []}},
}
# The same, by kind, for the fields that came after format 3.
_LATER_FIELDS: dict[str, dict[str, Any]] = {
    "report": {"stability": "", "caution": ""},
    "text_model": {"events": [], "amounts": None},
    "density": {"wall_rates": None},
    "grid_evolution": {"wall_rates": None},
    "spectral_evolution": {"axes": []},
}


def migrated(tree: Any, version: int) -> Any:
    """Return the tree of a file of any format, as the latest format has it."""
    tree = _from_format_2(tree) if version < 3 else tree
    if version < 4 and tree["kind"] == "sweep":
        tree["results"] = tree.pop("densities")
    if version < 6:
        _add_fields(tree)
    return tree


def _add_fields(node: Any) -> None:
    """Give each record under a node those of the `_LATER_FIELDS` that it lacks."""
    if isinstance(node, dict):
        node |= _LATER_FIELDS.get(node["kind"], {}) | node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _add_fields(child)


def _from_format_2(node: Any) -> Any:
    """Return a node of a tree of format 1 or 2, and all that is under it, in format 3."""
    if isinstance(node, list):
        return list(map(_from_format_2, node))
    if not isinstance(node, dict):
        return node
    [(name, content)] = node.items()
    if name == "array":
        return {"kind": "array", "tensor": content}
    if name == "dict":
        entries = [[key, _from_format_2(value)] for key, value in content.items()]
        return {"kind": "mapping", "entries": entries}
    record = {"kind": _KINDS[name], **_DEFAULTS.get(name, {})}
    for field, value in content.items():
        if renamed := _FIELDS.get(name, {}).get(field, field):
            record[renamed] = _from_format_2(value)
    if name == "Report":
        record["unit"] = {"grid": "cells", "paths": "paths"}.get(record["method"], "parameters")
    elif name == "equations":
        record["text"] = _as_read_before_format_3(record["text"])
    elif (model := record.get("model")) and model["kind"] == "function_model":
        # Only the result itself tells the calculus and the domain of a model of functions.
        model |= {"calculus": record["report"]["calculus"], "domain": next(_domains_in(record), None)}
    return record


def _domains_in(node: Any) -> Iterator[Any]:
    """Yield the domains that a result was solved on.

    A start may be the result of another model, and a flow's maps hold a copy for each window.
    """
    if isinstance(node, dict):
        if node["kind"] == "domain":
            yield node
        for field in sorted(node.keys() - {"law", "start", "model", "maps"}):
            yield from _domains_in(node[field])


def _as_read_before_format_3(text: str) -> str:
    """Spell out what 3E-2E, 2E1 and x(t - 1) meant when the file was solved, since they are now refused."""

    def number(match: re.Match[str]) -> str:
        mantissa, sign, power, name = match.groups()
        return f"{mantissa}{sign or '+'}{power}{' ' * bool(name)}"

    def product(match: re.Match[str]) -> str:
        return match[0] if match[1] in FUNCTIONS else match[0] + "*"

    text = re.sub(r"(?<![\w.])([0-9.]+[eE])([-+−–]?)([0-9]+)(?=(\w)?)", number, text)
    return re.sub(r"([^\W\d]\w*|\])(?=\s*\(\s*t\s*[-+−–])", product, text)
