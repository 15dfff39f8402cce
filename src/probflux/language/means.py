"""Means over the population, `mean(…)`, in the equations of a mean-field (McKean–Vlasov) model.

A primed variable is another member's. Where algebra can part it from the member's own, as in
sin(a' − a) = sin(a') cos(a) − cos(a') sin(a), the mean comes down to a few numbers that all members share.
These are the *moments*. Any other mean is over *pairs*, and stays in the formula as a weighted sum.
"""

from collections.abc import Collection, Mapping
from itertools import product as combinations

from probflux.errors import ModelError
from probflux.language.expression import MEAN, PRIME, WEIGHTS, Expression, names_in
from probflux.language.formulas import product, total
from probflux.language.printing import to_text

MOST_TERMS = 64  # into which a mean is parted. With more, a sum over pairs is the cheaper
HIGHEST_POWER = 4  # that is multiplied out. The terms of a higher one would cancel to too few digits
MOST_NAMES = 10_000  # in a mean with its definitions written out

Terms = list[tuple[Expression, Expression]]  # a sum of products, each of an unprimed and a primed factor


class Means:
    """Rewrites the means in a model's expressions, and gathers the `moments` that they need.

    Each moment has a name such as "mean(x)", which no user can type, and an integrand without primes.
    """

    def __init__(self, variables: Collection[str], definitions: Mapping[str, Expression]) -> None:
        self._own, self._primed = set(variables), {name + PRIME for name in variables}
        self._definitions = definitions  # as they are read, with their own means rewritten
        self._written_out: dict[str, Expression] = {}
        self.moments: dict[str, Expression] = {}

    def resolved(self, expression: Expression) -> Expression:
        """Return the expression with each mean in terms of moments, or else as a sum over pairs."""
        if not isinstance(expression, tuple):
            return expression
        operation, *operands = expression[0], *map(self.resolved, expression[1:])
        if operation != MEAN:
            return operation, *operands
        inside = self._inlined(operands[0])
        if WEIGHTS in names_in(inside):
            raise ModelError("a mean over pairs can't stand inside another mean")
        if self._primed.isdisjoint(names_in(inside)):
            inside = self._renamed(inside, self._own, PRIME)
        if (terms := self._parted(inside)) is None:
            return MEAN, inside, WEIGHTS
        return total(*(product(own, self._moment(theirs)) for own, theirs in terms))

    def _moment(self, primed: Expression) -> Expression:
        if primed == 1:
            return 1.0
        integrand = self._renamed(primed, self._primed, "")
        self.moments[name := f"{MEAN}({to_text(integrand)})"] = integrand
        return name

    def _inlined(self, expression: Expression) -> Expression:
        """Write out the definitions that depend on a variable, so that each variable can be primed."""
        if isinstance(expression, tuple):
            return expression[0], *map(self._inlined, expression[1:])
        if (
            not isinstance(expression, str)
            or (name := expression.removesuffix(PRIME)) not in self._definitions
        ):
            return expression
        for earlier in list(self._definitions)[len(self._written_out) :]:
            self._written_out[earlier] = None  # no definition uses itself
            whole = self._inlined(self._definitions[earlier])
            too_long = any(count > MOST_NAMES for count, _ in enumerate(names_in(whole)))
            self._written_out[earlier] = (
                None if too_long else whole if self._uses(whole, self._own) else earlier
            )
        whole = self._written_out[name]
        if whole is None:
            raise ModelError(f"{name} is too long, with its definitions written out, to take a mean of")
        return whole if name == expression else self._renamed(whole, self._own, PRIME)

    def _renamed(self, expression: Expression, names: set[str], suffix: str) -> Expression:
        if isinstance(expression, tuple):
            return expression[0], *(self._renamed(operand, names, suffix) for operand in expression[1:])
        return expression.removesuffix(PRIME) + suffix if expression in names else expression

    @staticmethod
    def _uses(expression: Expression, names: set[str]) -> bool:
        return not names.isdisjoint(names_in(expression))

    def _parted(self, expression: Expression) -> Terms | None:
        """Return an expression as a sum of products, or None if that takes more than algebra."""
        if not self._uses(expression, self._primed):
            return [(expression, 1.0)]
        if not self._uses(expression, self._own):
            return [(1.0, expression)]
        operation, *operands = expression
        if operation == "^" and operands[1] in range(1, HIGHEST_POWER + 1):
            operation, operands = "*", operands[:1] * int(operands[1])
        elif operation == "/":
            operation, operands = "*", [operands[0], ("/", 1.0, operands[1])]
            if self._uses(operands[1], self._own) and self._uses(operands[1], self._primed):
                return None
        parts = [part for operand in operands if (part := self._parted(operand)) is not None]
        if len(parts) < len(operands):
            return None
        if operation == "+":
            return [term for part in parts for term in part]
        if operation == "neg":
            return [(("neg", own), theirs) for own, theirs in parts[0]]
        if operation == "*":
            return _multiplied(parts)
        return self._of_sum(operation, parts[0]) if operation in ("sin", "cos") else None

    def _of_sum(self, function: str, terms: Terms) -> Terms | None:
        """Apply the addition formula for a sine or a cosine, if no term of its argument is mixed."""
        if any(theirs != 1 and self._uses(own, self._own) for own, theirs in terms):
            return None
        a = total(*(own for own, theirs in terms if theirs == 1))
        b = total(*(product(own, theirs) for own, theirs in terms if theirs != 1))
        if function == "sin":
            return [(("sin", a), ("cos", b)), (("cos", a), ("sin", b))]
        return [(("cos", a), ("cos", b)), (("neg", ("sin", a)), ("sin", b))]


def _multiplied(factors: list[Terms]) -> Terms | None:
    terms: Terms = [(1.0, 1.0)]
    for factor in factors:
        terms = [(product(a, c), product(b, d)) for (a, b), (c, d) in combinations(terms, factor)]
        if len(terms) > MOST_TERMS:
            return None
    return terms


def in_unison(expression: Expression, moments: Mapping[str, Expression]) -> Expression:
    """Return an expression as it is when the whole population lies at the member's own place."""
    if isinstance(expression, str):
        return (
            in_unison(moments[expression], moments)
            if expression in moments
            else expression.removesuffix(PRIME)
        )
    if not isinstance(expression, tuple):
        return expression
    operation, *operands = expression[0], *(in_unison(operand, moments) for operand in expression[1:])
    return operands[0] if operation == MEAN else (operation, *operands)
