"""Other ways to write noise: as dB or dZ, with Stratonovich's circle, and with correlations."""

import re
from collections.abc import Collection, Mapping, Sequence

from probflux.language.expression import Expression
from probflux.language.formulas import product, total
from probflux.language.parser import plain, source_name

BARE = {"dW": "dW", "dWB": "dB", "dWZ": "dZ"}  # noises without a number, and how the user wrote them
_OTHER = re.compile(r"(?<![^\W\d])d([BZ](?:_?[0-9]+|_?[a-su-z])?)(_?t)?(?!\w)")
_CIRCLE = re.compile(r"[∘◦○]\s*(dW\w*)")
_PAIR = re.compile(r"(dW\w*)(?:\(t\))?[\s*]+(dW\w*)(?:\(t\))?")


def with_dw(text: str, taken: Collection[str]) -> str:
    """Return `plain` text with each dB or dZ as a dW of its own, unless that name has another meaning.

    `taken` holds the parameters, and all that stands on the left of a line.
    """
    return _OTHER.sub(
        lambda own: own[0] if {own[0], f"d{own[1]}", f"d{own[1]}_t"} & set(taken) else f"dW{own[1]}",
        plain(text),
    )


def without_circles(text: str) -> tuple[str, set[str]]:
    """Return text without Stratonovich's circles, and the noises that had one."""
    return _CIRCLE.sub(r" \1", text), set(map(source_name, _CIRCLE.findall(text)))


def correlated_pair(left: str) -> tuple[str, str] | None:
    """Return the two noises on the left of a line such as dW1 dW2 = rho dt, or None for any other line."""
    return (source_name(pair[1]), source_name(pair[2])) if (pair := _PAIR.fullmatch(left)) else None


def cholesky(
    sources: Sequence[str], correlations: Mapping[frozenset[str], Expression]
) -> tuple[list[list[Expression]], dict[str, Expression]]:
    """Return the factor that makes the `sources` of independent noises, and the definitions that it uses.

    Those whose names begin with "own share" are its pivots, none of which may be negative.
    """
    factor: list[list[Expression]] = [[0.0] * len(sources) for _ in sources]
    definitions = {}
    for i, source in enumerate(sources):
        for j, other in enumerate(sources[:i]):
            shared = total(*map(product, factor[i][:j], factor[j]))
            rest = total(
                correlations.get(frozenset((source, other)), 0.0), ("neg", shared) if shared != 0 else 0.0
            )
            if rest != 0:
                factor[i][j] = name = f"part of {other} in {source}"
                definitions[name] = rest if factor[j][j] == 1 else ("/", rest, ("max", factor[j][j], 1e-9))
        factor[i][i] = 1.0
        if (squares := total(*(("^", own, 2.0) for own in factor[i][:i] if own != 0))) != 0:
            definitions[name := f"own share of {source}"] = "+", 1.0, ("neg", squares)
            factor[i][i] = "sqrt", ("max", name, 0.0)
    return factor, definitions
