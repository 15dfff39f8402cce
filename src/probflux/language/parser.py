"""The parser, which turns the text of one formula into an expression tree.

It reads mathematics as people write it, with implied products and typeset symbols, and refuses what could be
read in two ways. The text is only ever matched, never executed.
"""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise

import numpy as np

from probflux.errors import ModelError, unknown
from probflux.language.expression import (
    COMPARISONS,
    CONSTANTS,
    DERIVATIVE,
    FUNCTIONS,
    GATE,
    MEAN,
    NUMPY,
    PRIME,
    Expression,
    complement,
    indicator_of,
    is_condition,
    parts_of,
)
from probflux.language.program import Program

# The nesting of brackets, signs, powers and divisions. It keeps the parser, and all that walks its trees,
# within Python's limit on recursion.
DEEPEST = 40
MOST_REPEATED = 500  # operations in a part of a condition that is used twice

DRAWS = {"exponential": 1, "normal": 2, "uniform": 2}  # the random numbers, with the count of their arguments

_TOKEN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[^\W\d]\w*|\*\*|[<>=]=|\S")
_SCIENTIFIC = re.compile(r"([0-9.]+)([eE])([-+]?[0-9]+)")
_TYPESET = str.maketrans("−–·⋅×∗′’∂", "--****''d") | str.maketrans({"≤": "<=", "≥": ">="})


def plain(text: str) -> str:
    """Return typeset mathematics with plain operators: x² − y₁ + y[2] becomes x^(2) - y1 + y2."""
    text = re.sub("[⁰¹²³⁴-⁹⁺⁻ⁱⁿʰ-ʸˢˣᴬ-ᵡᶜᶠᶻ]+", r"^(\g<0>)", text.removeprefix("\ufeff"))
    text = unicodedata.normalize("NFKC", text).translate(_TYPESET)
    return re.sub(r"([^\W\d]\w*)\[\s*([0-9]+)\s*\](?=(\w)?)", _subscripted, text)


def _subscripted(match: re.Match[str]) -> str:
    """Join a name to its subscript, so that x1[1] is not x11, x[1]y not x1y, and 2E[1] not the number 2E1."""
    name, place, after = match.groups()
    if name in ("e", "E") and re.fullmatch("[0-9.]", match.string[match.start() - 1 : match.start()]):
        name = " " + name
    return name + "_" * name[-1].isdigit() + place + " " * bool(after)


def tokens(text: str) -> list[str]:
    """Split `plain` text into numbers, names and operators."""
    return _TOKEN.findall(text)


def require_clear_numbers(text: str, names: Collection[str]) -> None:
    """Refuse a number whose exponent may be one of `names`, as in 3E-2E or 2E1. 1E-3*S is a number."""
    for word, following in pairwise([*_TOKEN.finditer(text), None]):
        if not (word and (number := _SCIENTIFIC.fullmatch(word[0]))):
            continue
        digits, letter, power = number.groups()
        name = following[0] if following and following.start() == word.end() else ""
        if letter + power in names:
            readings = f"the number {float(word[0]):g}", f"{digits}*{letter}{power}"
        elif letter in names and name in names and power[0] in "+-":
            readings = f"{float(word[0]):g}*{name}", f"{digits}*{letter} {power[0]} {power[1:]}*{name}"
        else:
            continue
        raise ModelError(f"is {word[0]}{name} {readings[0]}, or {readings[1]}? Write the one that you mean")


def is_differential(name: str) -> bool:
    return name == "dt" or name.startswith("dW")


@dataclass(frozen=True)
class Scope:
    """The names that an expression may use."""

    names: Collection[str]  # all of them, with the variables and definitions
    variables: Collection[str] = ()  # may also be written X_t
    definitions: Collection[str] = ()  # are refused before a bracket, where they look like functions
    differentials: bool = False  # whether dt and dW may appear, and means over the population
    draws: list[str] | None = None  # if random numbers may appear, the names that stand for them are put here


def parse(text: str, scope: Scope) -> Expression:
    """Return the expression, a number or a condition, that `text` states, or raise a `ModelError`."""
    text = plain(text)
    require_clear_numbers(text, {*scope.names, *FUNCTIONS, *CONSTANTS})
    parser = _Parser(tokens(text), scope)
    expression = parser.joined("or", "|")
    if parser.ahead:
        is_equality = parser.ahead in ("=", "==") and not scope.differentials
        hint = ". A condition is a region: use >= or <=" if is_equality else ""
        raise ModelError(f"unexpected {parser.ahead!r}{hint}")
    return expression


@np.errstate(all="ignore")
def constant(text: str, parameters: Mapping[str, float]) -> float:
    """Return the value of text such as "2*pi*L", in which only `parameters` may be named."""
    with suppress(ValueError):  # Python's own spellings, such as 1_000. But inf and nan may be names
        if math.isfinite(number := float(text)):
            return number
    return float(_program_of(text, tuple(parameters)).run(parameters, NUMPY)[0])


@lru_cache(256)  # a fit reads the same bounds again for each value of the parameters
def _program_of(text: str, names: tuple[str, ...]) -> Program:
    return Program([as_number(parse(text, Scope(names)))])


class _Parser:
    """A recursive-descent parser, whose rules run from the loosest operator, `or`, to the tightest."""

    def __init__(self, words: list[str], scope: Scope) -> None:
        self.words = words[::-1]  # the tokens still to be read, with the next one last
        self.scope = scope
        self.depth = 0
        self.means = 0  # that enclose the next token

    @property
    def ahead(self) -> str:
        """The next token, or "" at the end."""
        return self.words[-1] if self.words else ""

    def accept(self, *options: str) -> str:
        """Consume and return the next token if it is one of the `options`. Otherwise return ""."""
        return self.words.pop() if self.ahead in options else ""

    def joined(self, word: str, symbol: str) -> Expression:
        """Read conditions joined by `word` or its `symbol`. With "or", that is a whole expression."""
        parts: list[Expression] = []
        while not parts or self.accept(word, symbol):
            parts.append(self.joined("and", "&") if word == "or" else self.comparison())
        return parts[0] if len(parts) == 1 else (word, *map(_condition, parts))

    def comparison(self) -> Expression:
        """Read a sum, or a chain of comparisons such as 0 < x < 1, which may follow `not`."""
        negated = self.accept("not")
        result, links = self.sum(), list[Expression]()
        while sign := self.accept(*COMPARISONS):
            left, result = as_number(result), as_number(self.sum())
            if links:
                self.require_short(left)
            links.append((sign, left, result))
        result = ("and", *links) if links else result
        return ("not", _condition(result)) if negated else result

    def sum(self) -> Expression:
        terms = [self.product()]
        while sign := self.accept("+", "-"):
            terms.append(self.product() if sign == "+" else ("neg", as_number(self.product())))
        return terms[0] if len(terms) == 1 else ("+", *map(as_number, terms))

    def product(self) -> Expression:
        """Read factors that are multiplied, divided or side by side. Refuse a/b c, which is ambiguous."""
        factors = [self.signed()]
        divided, depth = False, self.depth
        while True:
            if self.accept("/"):
                self.descend()
                factors = [("/", ("*", *map(as_number, factors)), as_number(self.signed()))]
                divided = True
            elif self.accept("*"):
                factors.append(self.signed())
                divided = False
            elif self.ahead in ("(", "√") or (self.ahead.isidentifier() and self.ahead not in ("and", "or")):
                if divided and not is_differential(self.ahead):
                    raise ModelError(
                        f"is {self.ahead!r} above or below the '/' before it? Add brackets or '*'"
                    )
                factors.append(self.signed())
            else:
                self.depth = depth
                return factors[0] if len(factors) == 1 else ("*", *map(as_number, factors))

    def signed(self) -> Expression:
        """Read an atom, with any signs and roots before it and any power after it."""
        self.descend()
        result: Expression
        if sign := self.accept("+", "-", "√"):
            after = self.words[-2] if len(self.words) > 1 else ""
            factor_follows = (after == "(" or after.isidentifier()) and not is_differential(after)
            if sign == "√" and self.ahead != "(" and factor_follows:
                raise ModelError(f"is {after!r} under the √? Add brackets")
            result = ({"+": "+", "-": "neg", "√": "sqrt"}[sign], as_number(self.signed()))
        else:
            result = self.atom()
            if self.accept("^", "**"):
                power = as_number(self.signed())
                result = ("exp", power) if result is math.e else ("^", as_number(result), power)
        self.depth -= 1
        return result

    def require_short(self, repeated: Expression) -> None:
        """Refuse a long part that stands twice in the tree, as a nest of those would double at each level."""
        if sum(1 for _ in islice(parts_of(repeated), MOST_REPEATED + 1)) > MOST_REPEATED:
            raise ModelError("this condition is too long; name its parts on earlier lines")

    def descend(self) -> None:
        """Count one more level of nesting, and refuse too many."""
        self.depth += 1
        if self.depth > DEEPEST:
            raise ModelError(
                f"the expression is nested more than {DEEPEST} deep; name its parts on earlier lines"
            )

    def atom(self) -> Expression:
        """Read a number, a name, a call or an expression in brackets."""
        if not self.words:
            raise ModelError("the expression ends too soon")
        word = self.words.pop()
        if word == "(":
            return self.closed(self.joined("or", "|"))
        if re.match(r"\.?[0-9]", word):
            if math.isinf(float(word)):
                raise ModelError(f"the number {word} is too large")
            return float(word)
        if not word.isidentifier():
            raise ModelError(f"unexpected {word!r}")
        return self.name(word)

    def name(self, word: str) -> Expression:
        """Resolve a name just read: as one in scope, or else as a differential, a constant or a function."""
        scope = self.scope
        if self.ahead == "[":
            raise ModelError(
                f"an index is written {word}[3], or {word}[i + 1] on a line that ends 'for i in 1..10'"
            )
        if word not in scope.names and word.removesuffix("_t") in scope.variables:
            word = word.removesuffix("_t")
        if self.ahead == PRIME and scope.differentials:
            if not self.means:
                raise ModelError(
                    f"a prime belongs inside a mean over the population, as in mean({word}' - {word})"
                )
            if word not in scope.variables and word not in scope.definitions:
                raise ModelError(f"only a variable or a definition takes a prime, and {word} is neither")
            return word + self.words.pop()
        if word in scope.names:
            # x(1 - x) is a product, but x(t) and rate(x) are calls in their writer's mind.
            lone = self.words[-3:-2] == [")"]
            if self.ahead == "(" and (lone or word in scope.definitions):
                raise ModelError(
                    f"{word} is not a function: write {word} alone, or {word}*(...) for a product"
                )
            if word in scope.variables and self.words[-3:] in (["-", "t", "("], ["+", "t", "("]):
                shifted = f"(t {self.words[-3]} ...)"
                raise ModelError(
                    f"is {word}{shifted} a delay, {word} at another time, or a product? "
                    f"Equations with delays can't be solved. For a product, write {word}*{shifted}"
                )
            return word
        if scope.differentials and word[0] == "d" and word[1:] in scope.definitions and self.ahead == "/":
            if (by := "".join(self.words[-2:-1]))[:1] != "d" or by[1:] not in scope.variables:
                raise ModelError(
                    f"a derivative is by a variable, as in {word}/d{next(iter(scope.variables))}"
                )
            del self.words[-2:]
            return DERIVATIVE, word[1:], by[1:]
        if word == "e" and self.ahead in ("^", "**"):
            return math.e
        if word == "if" and self.ahead == "(":
            condition, one, other = self.arguments(word, 3)
            on = indicator_of(_condition(condition))
            self.require_short(on)
            return "+", (GATE, on, as_number(one)), (GATE, complement(on), as_number(other))
        if word in DRAWS and self.ahead == "(":
            return self.draw(word)
        if scope.differentials and word == MEAN and self.accept("("):
            self.means += 1
            inside = self.closed(as_number(self.sum()))
            self.means -= 1
            return MEAN, inside
        if scope.differentials and is_differential(word):
            if self.means:
                raise ModelError(f"{word} can't stand inside a mean")
            if self.words[-3:] == [")", "t", "("] and word != "dt":  # dW(t)
                del self.words[-3:]
            return source_name(word)
        if word in CONSTANTS:
            return CONSTANTS[word]
        if word in FUNCTIONS:
            return word, *map(as_number, self.arguments(word, FUNCTIONS[word]))
        if self.ahead == "(":
            raise ModelError(unknown("function", word, [*FUNCTIONS, *scope.names]))
        raise ModelError(unknown("name", word, scope.names))

    def draw(self, word: str) -> Expression:
        """Read a random number, as an expression in a standard one of its kind."""
        if (draws := self.scope.draws) is None:
            raise ModelError(
                f"{word}(...) is a random number, which only an event's set may have. Noise is dW"
            )
        first, *rest = map(as_number, self.arguments(word, DRAWS[word]))
        draws.append(name := f"{word} {len(draws)}")  # no user can type this name
        if word == "exponential":
            return "*", first, name
        return "+", first, ("*", name, rest[0] if word == "normal" else ("+", rest[0], ("neg", first)))

    def arguments(self, word: str, count: int) -> list[Expression]:
        """Read the `count` bracketed arguments of the function `word`."""
        if not self.accept("("):
            raise ModelError(f"{word} is a function: write {word}(...)")
        arguments = [self.joined("or", "|")]
        while self.accept(","):
            arguments.append(self.joined("or", "|"))
        if len(arguments) != count:
            raise ModelError(f"{word} takes {count} argument(s), not {len(arguments)}")
        return self.closed(arguments)

    def closed(self, inside: Expression) -> Expression:
        """Consume the bracket that closes `inside`, and return `inside`."""
        if not self.accept(")"):
            raise ModelError(f"expected ')' before {self.ahead!r}" if self.ahead else "a '(' is never closed")
        return inside


def as_number(expression: Expression) -> Expression:
    """Return the expression as a number. A condition counts as 0 or 1."""
    return indicator_of(expression) if is_condition(expression) else expression


def _condition(expression: Expression) -> Expression:
    """Return the expression, or refuse it unless it is a condition."""
    if not is_condition(expression):
        raise ModelError("'and', 'or', 'not' and 'if' need comparisons, such as x > 0")
    return expression


def source_name(word: str) -> str:
    """Return the one name of a noise that may be written dW_1, dW1 or dW1_t."""
    return "dW" if word == "dWt" else word.removesuffix("_t").replace("dW_", "dW")
