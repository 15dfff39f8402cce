"""A model's text, read into an expression for each entry of its drift and noise.

Each statement is an equation, such as `dx = -k x dt + dW`, or a definition, such as `k = 2 a`.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import NamedTuple, Self

from probflux.errors import ModelError
from probflux.language.expression import MEAN, ROUGH, Expression, names_in, parts_of
from probflux.language.formulas import Formulas
from probflux.language.indices import expanded
from probflux.language.means import Means, in_unison
from probflux.language.parser import Scope, as_number, is_differential, parse, plain, tokens

MOST_VARIABLES = 100  # the most that any method serves
MOST_CHARACTERS = 200_000  # in the equations, also with their ranges written out. It bounds the time to parse
QUOTED_CHARACTERS = 200  # of a line in a message, so that a long one does not bury the cause


@dataclass(frozen=True)
class Line:
    """The text of one statement and the number of the line on which it starts, for use in error messages."""

    number: int
    text: str

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Add this line's number and text to any `ModelError` that is raised inside the context."""
        try:
            yield
        except ModelError as error:
            raise ModelError(self.message_for(str(error))) from None

    def message_for(self, cause: str) -> str:
        """Return an error message that gives `cause` with this line's number and text."""
        return f"line {self.number}: {cause}\n    {self.text[:QUOTED_CHARACTERS]}"


class _Statement(NamedTuple):
    line: Line
    name: str  # on the left of the "="
    right: str
    is_equation: bool  # or else it is a definition


@dataclass(frozen=True)
class Equations:
    """A model's parsed text. It holds no values of parameters, so it can serve as a key for compiled code."""

    variables: tuple[str, ...]
    parameters: tuple[str, ...]
    definitions: tuple[tuple[str, Expression], ...]
    drift: tuple[Expression, ...]
    noise: tuple[tuple[Expression, ...], ...]  # a row for each variable, a column for each dW
    sources: tuple[str, ...]  # the name of each dW
    lines: tuple[Line, ...]  # each variable's equation
    moments: tuple[tuple[str, Expression], ...] = ()  # as in `Means`. One may use those before it

    @classmethod
    def parse(cls, text: str, parameters: Collection[str], first_line: int = 1) -> Self:
        """Read a model's text, in which the names of `parameters` may appear, or raise a `ModelError`.

        `first_line` is the number that messages give the text's first line, as when it is part of a file.
        """
        if len(text) > MOST_CHARACTERS:
            raise ModelError(f"the equations have {len(text):,} characters; the limit is {MOST_CHARACTERS:,}")
        statements = [_statement(line) for line in _expanded(list(_lines(text, first_line)), parameters)]
        lines = _variables(statements, parameters)
        checked_dimension(len(lines))  # before the long work
        definitions: dict[str, Expression] = {}
        rows: list[dict[str, Expression]] = []
        means = Means(lines, definitions)
        for line, name, right, is_equation in statements:
            with line.blamed():
                names = [*lines, *parameters, *definitions, "t"]
                expression = as_number(parse(right, Scope(names, lines, definitions, differentials=True)))
                expression = means.resolved(expression)
                if is_equation:
                    rows.append(_by_differential(expression))
                    if "" in rows[-1]:
                        raise ModelError("a term has neither dt nor dW. Bracket the drift: (a - b*x) dt")
                    if sum("dW" in row for row in rows) > 1:
                        raise ModelError(
                            "a bare dW in several equations is ambiguous. Write dW1, dW2, ... for "
                            "independent noises, or dW1 in each for a shared one"
                        )
                elif name in names or is_differential(name):
                    raise ModelError(f"{name} already has a meaning")
                else:
                    definitions[name] = expression

        sources = list(dict.fromkeys(name for row in rows for name in row if name != "dt")) or ["dW"]
        drift = tuple(row.get("dt", 0.0) for row in rows)
        noise = tuple(tuple(row.get(source, 0.0) for source in sources) for row in rows)
        equations = cls(
            tuple(lines),
            tuple(parameters),
            tuple(definitions.items()),
            drift,
            noise,
            tuple(sources),
            tuple(lines.values()),
            tuple(means.moments.items()),
        )
        _refuse_missing_dt(statements, equations)
        return equations

    def formulas(self, *expressions: Expression) -> Formulas:
        """Join some expressions to the model's definitions, which they may use."""
        return Formulas(self.definitions, expressions)

    def needs(self, *expressions: Expression) -> set[str]:
        """Return the names that the expressions use, directly or through definitions."""
        return self.formulas(*expressions).names

    @cached_property
    def used(self) -> set[str]:
        """The names on which the model depends."""
        used = self.needs(*self.drift, *self.noise_entries)
        for name, integrand in reversed(self.moments):
            used = used | self.needs(integrand) if name in used else used
        return used

    @cached_property
    def integrands(self) -> dict[str, Formulas]:
        """The integrand of each moment that is used."""
        return {name: self.formulas(integrand) for name, integrand in self.moments if name in self.used}

    @cached_property
    def pairs(self) -> list[Expression]:
        """The means over pairs."""
        used = (expression for name, expression in self.definitions if name in self.used)
        return [part for part in parts_of(("+", *used, *self.drift, *self.noise_entries)) if part[0] == MEAN]

    @property
    def has_rough_pairs(self) -> bool:
        """Whether the force between a pair may jump or have a kink."""
        return any(part[0] in ROUGH for pair in self.pairs for part in parts_of(pair))

    def in_unison(self) -> Self:
        """Return the ordinary equations of a population whose members all lie at one place."""
        own = partial(in_unison, moments=dict(self.moments))
        definitions = tuple((name, own(expression)) for name, expression in self.definitions)
        noise = tuple(tuple(map(own, row)) for row in self.noise)
        return replace(
            self, definitions=definitions, drift=tuple(map(own, self.drift)), noise=noise, moments=()
        )

    @property
    def noise_entries(self) -> list[Expression]:
        return [entry for row in self.noise for entry in row]


def checked_dimension(count: object) -> int:
    """Return a number of variables as an int, or refuse it."""
    if not isinstance(count, Integral) or not 1 <= int(count) <= MOST_VARIABLES:
        raise ModelError(f"a model has from 1 to {MOST_VARIABLES} variables, not {count}")
    return int(count)


def _lines(text: str, first_line: int) -> Iterator[Line]:
    """Yield the statements, without comments. Each ends at a semicolon, or at a line end outside brackets."""
    pending, start, unclosed = "", first_line, 0
    for number, line in enumerate([*text.removeprefix("\ufeff").splitlines(), None], first_line):
        code = (line or "").partition("#")[0].strip()
        start = start if pending else number
        pending = f"{pending} {code}".strip()
        unclosed += code.count("(") - code.count(")")
        if unclosed <= 0 or line is None:
            yield from (Line(start, part.strip()) for part in pending.split(";") if part.strip())
            pending, unclosed = "", 0


def _expanded(lines: list[Line], parameters: Collection[str]) -> Iterator[Line]:
    """Yield the statements, with each one that has a range written out for every value of its index."""
    named = {plain(line.text.partition("=")[0]).strip() for line in lines}
    taken = {"t", *parameters, *named, *(name[1:] for name in named if name.startswith("d"))}
    length = 0
    for line in lines:
        with line.blamed():
            statements = expanded(line.text, taken)
            length += sum(map(len, statements))
            if length > MOST_CHARACTERS:
                raise ModelError(
                    "with their ranges written out, the equations pass the limit of "
                    f"{MOST_CHARACTERS:,} characters"
                )
        yield from (Line(line.number, statement) for statement in statements)


def _statement(line: Line) -> _Statement:
    """Split a line at its "=", and refuse it unless it has the form of an equation or a definition."""
    left, equals, right = line.text.partition("=")
    name = plain(left).strip()
    is_equation = any(map(is_differential, tokens(plain(right))))
    with line.blamed():
        if line.text.count("(") > line.text.count(")"):
            raise ModelError("a '(' is never closed")
        if "[" in name:
            raise ModelError("a line with an index ends with its range, as in 'for i in 1..10'")
        if not equals or not name.isidentifier():
            cause = "expected an equation, dx = (...) dt + (...) dW, or a definition, name = (...)"
            if re.search(r"\bd\w", name):
                cause += ". Leave dx alone on the left, and write white noise times dt as dW"
            raise ModelError(cause)
        if is_equation and not (name.startswith("d") and name[1:].removesuffix("_t").isidentifier()):
            raise ModelError(f"a line with dt or dW starts with d and its variable, as in d{name} = ...")
    return _Statement(line, name, right, is_equation)


def _variables(statements: list[_Statement], parameters: Collection[str]) -> dict[str, Line]:
    """Return the line of each variable's equation, by the variable's name and in the order written."""
    lines: dict[str, Line] = {}
    for line, name, _, is_equation in statements:
        if is_equation:
            variable = name[1:].removesuffix("_t")
            if variable in lines:
                raise ModelError(
                    line.message_for(f"{variable} has an equation already, on line {lines[variable].number}")
                )
            if variable in parameters or variable == "t" or is_differential(variable):
                raise ModelError(
                    line.message_for(f"{variable} can't be a variable: it already has a meaning")
                )
            lines[variable] = line
    if not lines:
        where = statements[0].line.message_for if statements else str
        raise ModelError(where("there is no equation. Write one such as dx = -x dt + dW"))
    return lines


def _refuse_missing_dt(statements: list[_Statement], equations: Equations) -> None:
    """Refuse an unused definition that looks like an equation without its dt, such as dy = x."""
    used = set(tokens(plain(" ".join(statement.right for statement in statements))))
    for line, name, _, is_equation in statements:
        unused = not is_equation and name not in used and name.startswith("d") and len(name) > 1
        # A longer name, such as dtheta or delta, is suspect only if it depends on a variable.
        if unused and (re.fullmatch(r"d\w\d*", name) or equations.needs(name) & set(equations.variables)):
            cause = f"an equation needs dt or dW: write {name} = (...) dt, or rename it"
            raise ModelError(line.message_for(cause))


def _by_differential(expression: Expression) -> dict[str, Expression]:
    """Return the coefficient of dt and of each dW in an expression. Terms with neither have the key ""."""
    if not any(map(is_differential, names_in(expression))):
        return {"": expression}
    if isinstance(expression, str):
        return {expression: 1.0}
    operation, *operands = expression
    parts = [_by_differential(operand) for operand in operands]
    if operation == "+":
        keys = dict.fromkeys(key for part in parts for key in part)
        return {key: ("+", *(part[key] for part in parts if key in part)) for key in keys}
    holders = [i for i, part in enumerate(parts) if set(part) != {""}]
    if not (operation in ("*", "neg") and len(holders) == 1 or operation == "/" and holders == [0]):
        raise ModelError("dt and dW must each be a plain factor of one term")
    i = holders[0]
    return {key: (operation, *operands[:i], factor, *operands[i + 1 :]) for key, factor in parts[i].items()}
