"""Bringing the tree of an earlier format up to date. This works on JSON alone, and knows no classes.

Formats 1 and 2 wrote each record as {"Name": {fields}}. Format 1 differs from 2 only by having no labels.
"""

import re
from collections.abc import Iterator
from typing import Any

from probflux.language.expression import FUNCTIONS

# Each name of formats 1 and 2, with its kind in format 3.
_KINDS = {
    **{name: name.lower() for name in "Density Evolution Passage Sweep Report Check Domain Gaussian".split()},
    **{name: name.lower() for name in "Mixture Conditional Chart Frame Window Proposal Pushforward".split()},
    **{name: name.lower() for name in "Velocity Guarded Sum Adaptive Quadratic Perceptron Pursuit".split()},
    **{"Products": "products", "Separable": "separable", "Confined": "truncated_law", "Exits": "exit_times"},
    **{"equations": "text_model", "functions": "function_model", "law": "user_law", "custom": "user_network"},
    **{"GaussianMixture": "gaussian_mixture", "Gaussians": "mixture_density", "Table": "spline_density"},
    **{"MovingGaussians": "gaussian_evolution", "Snapshots": "grid_evolution", "Flow": "flow_evolution"},
    **{"Pushed": "flow_density", "Stream": "flow_map", "Fitted": "score_density", "Chains": "mcmc_density"},
    **{"Fit": "network_fit", "Stages": "score_evolution", "Stage": "score_window", "Slice": "at_fixed_time"},
    **{"Region": "training_region", "SoftplusSum": "softplus_sum", "TensorProduct": "tensor_product"},
    **{"Anchored": "over_window", "Parted": "mixture_over_window", "InFrame": "initial_network"},
}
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
# The fields that an earlier file may lack.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "Report": {"failure": ""},
    "Exits": {"mean_square": None},
    "equations": {"labels": {"kind": "mapping", "entries": []}},
}


def migrated(tree: Any, version: int) -> Any:
    """Return the tree of a file of any format, as the latest format has it."""
    return _from_format_2(tree) if version < 3 else tree


def _from_format_2(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_from_format_2, node))
    if not isinstance(node, dict):
        return node
    [(name, content)] = node.items()
    if name == "array":
        return {"kind": "array", "tensor": content}
    if name == "dict":
        return {
            "kind": "mapping",
            "entries": [[key, _from_format_2(value)] for key, value in content.items()],
        }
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
    """Yield the domains that a result was solved on. A start may be the result of another model."""
    if isinstance(node, dict):
        if node["kind"] == "domain":
            yield node
        for field in node.keys() - {"law", "start", "model"}:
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
