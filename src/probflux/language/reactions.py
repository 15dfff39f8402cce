"""Reactions, such as A + B -> C @ k*A*B, which make the chemical Langevin equation (Gillespie, 2000).

Each reaction adds its rate to the drift, and the root of that to the noise, times the change in each species.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from probflux.errors import ModelError
from probflux.language.expression import Expression
from probflux.language.formulas import product, total
from probflux.language.parser import Scope, as_number, parse, plain, tokens
from probflux.language.statements import Line

MOST_REACTIONS = MOST_SPECIES = 500
_ARROW = re.compile(r"<?-+>|[→⟶⇌↔⇄]|<=>")
_TERM = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,9})?)?\s*\*?\s*([^\W\d]\w*)")


class Reaction(NamedTuple):
    """The change that one firing makes to each species, and the text of the rate."""

    line: Line
    changes: dict[str, float]
    rate: str


class Network(NamedTuple):
    """The reactions of a model, and its species.

    A conserved total lets one species go, which is `removed`: it is a definition in terms of the rest.
    `ceilings` are the most that the totals allow of those that are `kept`.
    """

    reactions: list[Reaction]
    kept: dict[str, Line]
    removed: dict[str, Expression]
    ceilings: dict[str, Expression]


def is_reaction(line: Line) -> bool:
    return bool(_ARROW.search(line.text))


def network_of(lines: Sequence[Line], parameters: Collection[str], amounts: Mapping[str, str]) -> Network:
    """Read reactions. `amounts` are the species' first values as text, from which the totals are taken."""
    if len(lines) > MOST_REACTIONS:
        raise ModelError(f"a model has up to {MOST_REACTIONS} reactions, not {len(lines):,}")
    reactions, species = list(map(_reaction, lines)), dict[str, Line]()
    for reaction in reactions:
        species |= {name: reaction.line for name in reaction.changes if name not in species}
    if len(species) > MOST_SPECIES:
        raise ModelError(f"a model has up to {MOST_SPECIES} species, not {len(species):,}")
    # It is best to keep the species that rates depend on, and those that start from none, at their walls.
    felt = {word for reaction in reactions for word in tokens(plain(reaction.rate))}
    order = sorted(species, key=lambda name: (name not in felt, amounts.get(name) not in ("0.0", "0")))
    changes = np.array([[reaction.changes.get(name, 0.0) for name in order] for reaction in reactions])
    removed, ceilings = {}, dict[str, Expression]()
    for name, shares in _dependent(changes.reshape(len(reactions), len(order)), order).items():
        with species[name].blamed():
            if missing := [own for own in (name, *shares) if own not in amounts]:
                raise ModelError(
                    f"a total of {', '.join([name, *shares])} is conserved, so it must be known. In the "
                    f"model's initial, give {', '.join(missing)} a number"
                )
            first = {own: as_number(parse(amounts[own], Scope(parameters))) for own in (name, *shares)}
        whole = total(first[name], *(product(-share, first[own]) for own, share in shares.items()))
        removed[name] = total(whole, *(product(share, own) for own, share in shares.items()))
        if all(share < 0 for share in shares.values()):
            for own, share in shares.items():
                ceiling = product(-1 / share, whole)
                ceilings[own] = ("min", ceilings[own], ceiling) if own in ceilings else ceiling
        if len(shares) > 1:  # no wall of one variable keeps this above zero
            removed[name] = "max", removed[name], 0.0
    return Network(
        reactions, {name: line for name, line in species.items() if name not in removed}, removed, ceilings
    )


def langevin_rows(network: Network, rates: Sequence[str]) -> list[dict[str, Expression]]:
    """Return the factors of dt and of each dW for each kept species. `rates` name the reactions' own."""
    rows = []
    for name in network.kept:
        own = {
            rate: r.changes[name]
            for rate, r in zip(rates, network.reactions, strict=True)
            if r.changes.get(name)
        }
        # A rate such as P(P − 1) dips under 0 near the wall. The tiny term keeps the root's slope finite.
        noises = {
            f"dW({rate})": product(change, ("sqrt", ("+", ("abs", rate), 1e-100)))
            for rate, change in own.items()
        }
        rows.append({"dt": total(*(product(change, rate) for rate, change in own.items())), **noises})
    return rows


def _reaction(line: Line) -> Reaction:
    with line.blamed():
        scheme, at, rate = line.text.partition("@")
        arrows, changes = _ARROW.findall(scheme), dict[str, float]()
        if len(arrows) != 1 or arrows[0][0] in "<⇌↔⇄":
            raise ModelError("a reaction goes one way. Write each on a line of its own, with its own rate")
        if not at:
            raise ModelError("a reaction ends with its whole rate, as in A + B -> C @ k*A*B")
        for sign, side in zip((-1, 1), _ARROW.split(plain(scheme)), strict=False):
            for term in side.split("+") if side.strip() not in ("", "0", "∅", "Ø") else ():
                if not (found := _TERM.fullmatch(term.strip())):
                    raise ModelError(f"expected a species, such as A or 2 A, not {term.strip()[:40]!r}")
                changes[found[2]] = changes.get(found[2], 0.0) + sign * float(found[1] or 1)
    return Reaction(line, changes, rate)


def _dependent(changes: np.ndarray, names: Sequence[str]) -> dict[str, dict[str, float]]:
    """Return each species whose column of changes is a sum of earlier ones, with its share of each."""
    kept, found = list[int](), {}
    for k, column in enumerate(changes.T):
        shares = np.linalg.lstsq(changes[:, kept], column)[0]
        if np.allclose(changes[:, kept] @ shares, column, 0, 1e-9):
            found[names[k]] = {
                names[j]: share for j, share in zip(kept, shares.round(12).tolist(), strict=True) if share
            }
        else:
            kept.append(k)
    return found
