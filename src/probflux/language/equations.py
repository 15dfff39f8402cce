"""A model's text, read into an expression for each entry of its drift and noise.

Each statement is an equation, such as `dx = -k x dt + dW`, a definition, such as `k = 2 a`, a
correlation between two noises, or a reaction.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from numbers import Integral
from typing import NamedTuple, Self

from probflux.errors import ModelError
from probflux.language.expression import DERIVATIVE, MEAN, ROUGH, Expression, parts_of
from probflux.language.foreign import refuse_foreign
from probflux.language.formulas import Formulas, product, total
from probflux.language.indices import MOST_CHARACTERS
from probflux.language.means import Means, in_unison
from probflux.language.noises import BARE, cholesky, correlated_pair, with_dw, without_circles
from probflux.language.parser import Scope, as_number, is_differential, parse, plain, tokens
from probflux.language.reactions import Network, is_reaction, langevin_rows, network_of
from probflux.language.statements import Line, by_differential, lines_of, written_out

MOST_VARIABLES = 100  # the most that any method serves


class _Statement(NamedTuple):
    line: Line
    name: str  # on the left of the "="
    right: str
    is_equation: bool  # or else it is a definition, or a correlation if it has a `pair`
    pair: tuple[str, str] | None
    circled: set[str]  # its noises that are marked as Stratonovich's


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

    stratonovich: bool = False  # whether the text says so, by ∘ dW
    rates: tuple[str, ...] = ()  # the definitions that are the rates of reactions
    species: tuple[str, ...] = ()  # of those, be they variables or definitions
    ceilings: tuple[tuple[str, Expression], ...] = ()  # as in `Network`

    @classmethod
    def parse(
        cls, text: str, parameters: Collection[str], first_line: int = 1, amounts: Mapping[str, str] = {}
    ) -> Self:
        """Read a model's text, in which the names of `parameters` may appear, or raise a `ModelError`.

        `first_line` is the number that messages give the text's first line, as when it is part of a file.
        `amounts` fix the totals that reactions conserve.
        """
        if len(text) > MOST_CHARACTERS:
            raise ModelError(f"the equations have {len(text):,} characters; the limit is {MOST_CHARACTERS:,}")
        refuse_foreign(written := list(lines_of(text, first_line)), list(parameters))
        written = list(written_out(written, parameters))
        network = network_of(list(filter(is_reaction, written)), parameters, amounts)
        written = [line for line in written if not is_reaction(line)]
        taken = {
            *parameters,
            *network.kept,
            *network.removed,
            *(plain(line.text.partition("=")[0]).strip() for line in written),
        }
        statements = [_statement(line, taken) for line in written]
        lines = _variables(statements, parameters, network)
        checked_dimension(len(lines))  # before the long work
        reader = _Reader(lines, parameters, dict(network.removed))
        for statement in statements:
            with statement.line.blamed():
                reader.read(statement)
        rates = tuple(
            f"rate {k}" for k in range(1, len(network.reactions) + 1)
        )  # no user can type these names
        for name, reaction in zip(rates, network.reactions, strict=True):
            with reaction.line.blamed():
                reader.definitions[name] = reader.number(reaction.rate, "a rate")
        rows = reader.rows + langevin_rows(network, rates)
        sources = list(dict.fromkeys(name for row in rows for name in row if name != "dt")) or ["dW"]
        noise = reader.independent([[row.get(source, 0.0) for source in sources] for row in rows], sources)
        equations = cls(
            tuple(lines),
            tuple(parameters),
            tuple(reader.definitions.items()),
            tuple(row.get("dt", 0.0) for row in rows),
            noise,
            tuple(sources),
            tuple(lines.values()),
            tuple(reader.means.moments.items()),
            any(statement.circled for statement in statements),
            rates,
            (*network.kept, *network.removed),
            tuple(network.ceilings.items()),
        )
        _refuse_missing_dt(statements, equations)
        _refuse_mixed_calculi([own for own in statements if own.is_equation], rows, equations)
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


class _Reader:
    """Reads the statements in turn, into `definitions` and a row of factors for each equation."""

    def __init__(
        self, variables: Collection[str], parameters: Collection[str], definitions: dict[str, Expression]
    ) -> None:
        self._variables, self._parameters, self.definitions = variables, parameters, definitions
        self.rows: list[dict[str, Expression]] = []
        self.means = Means(variables, definitions)
        self._correlations: dict[frozenset[str], tuple[Line, Expression]] = {}

    def read(self, statement: _Statement) -> None:
        line, name, right, is_equation, pair, _ = statement
        if pair:
            row = by_differential(self._expression(right))
            if (
                row.keys() != {"dt"}
                and row != {"": 0.0}
                or pair[0] == pair[1]
                or frozenset(pair) in self._correlations
            ):
                raise ModelError("two different noises have one correlation, as in dW1 dW2 = rho dt")
            self._correlations[frozenset(pair)] = line, row.get("dt", 0.0)
        elif is_equation:
            self.rows.append(by_differential(self._expression(right)))
            if "" in self.rows[-1]:
                raise ModelError("a term has neither dt nor dW. Bracket the drift: (a - b*x) dt")
            for own, written in BARE.items():
                if sum(own in row for row in self.rows) > 1:
                    raise ModelError(
                        f"a bare {written} in several equations is ambiguous. "
                        f"Write {written}1, {written}2, ... for "
                        f"independent noises, or {written}1 in each for a shared one"
                    )
        elif name in self._names or is_differential(name):
            raise ModelError(f"{name} already has a meaning")
        else:
            self.definitions[name] = self._expression(right)

    def number(self, text: str, what: str) -> Expression:
        if (row := by_differential(self._expression(text))).keys() != {""}:
            raise ModelError(f"{what} has no dt or dW")
        return row[""]

    def independent(
        self, noise: list[list[Expression]], sources: list[str]
    ) -> tuple[tuple[Expression, ...], ...]:
        """Return the factors of independent noises, for those of the `sources` with their correlations."""
        if not self._correlations:
            return tuple(map(tuple, noise))
        for pair, (line, _) in self._correlations.items():
            for name in pair - set(sources):
                raise ModelError(line.message_for(f"no equation has {name}"))
        factor, definitions = cholesky(sources, {pair: own for pair, (_, own) in self._correlations.items()})
        self.definitions |= definitions
        return tuple(
            tuple(total(*map(product, row, column)) for column in zip(*factor, strict=True)) for row in noise
        )

    @property
    def _names(self) -> list[str]:
        return [*self._variables, *self._parameters, *self.definitions, "t"]

    def _expression(self, text: str) -> Expression:
        scope = Scope(self._names, self._variables, self.definitions, differentials=True)
        return self.means.resolved(self._differentiated(as_number(parse(text, scope))))

    def _differentiated(self, expression: Expression) -> Expression:
        """Return an expression with each dU/dx worked out, which may add definitions."""
        if not isinstance(expression, tuple):
            return expression
        if expression[0] != DERIVATIVE:
            return expression[0], *map(self._differentiated, expression[1:])
        found = Formulas(tuple(self.definitions.items()), expression[1:2]).derivative(expression[2])
        self.definitions |= found.definitions
        if (
            sum(1 for own in self.definitions.values() for _ in islice(parts_of(own), MOST_CHARACTERS))
            > MOST_CHARACTERS
        ):
            raise ModelError("with its derivatives written out, the model is too long")
        return found.expressions[0]


def checked_dimension(count: object) -> int:
    """Return a number of variables as an int, or refuse it."""
    if not isinstance(count, Integral) or not 1 <= int(count) <= MOST_VARIABLES:
        raise ModelError(f"a model has from 1 to {MOST_VARIABLES} variables, not {count}")
    return int(count)


def _statement(line: Line, taken: Collection[str]) -> _Statement:
    """Split a line at its "=", and refuse it unless it has the form of an equation or a definition."""
    left, equals, right = line.text.partition("=")
    name, pair = plain(left).strip(), correlated_pair(with_dw(left, taken).strip())
    right, circled = without_circles(with_dw(right, taken))
    if pair:
        return _Statement(line, name, right, False, pair, circled)
    is_equation = any(map(is_differential, tokens(right)))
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
    return _Statement(line, name, right, is_equation, None, circled)


def _variables(
    statements: list[_Statement], parameters: Collection[str], network: Network
) -> dict[str, Line]:
    """Return the line of each variable's equation, by the variable's name and in the order written."""
    lines: dict[str, Line] = {}
    for line, name, _, is_equation, *_ in statements:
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
    for reaction in network.reactions:
        for name in reaction.changes:
            if name in lines or name in parameters or name == "t" or is_differential(name):
                raise ModelError(
                    reaction.line.message_for(f"{name} can't be a species: it already has a meaning")
                )
    if not (lines := lines | network.kept):
        where = statements[0].line.message_for if statements else str
        raise ModelError(where("there is no equation. Write one such as dx = -x dt + dW"))
    return lines


def _refuse_missing_dt(statements: list[_Statement], equations: Equations) -> None:
    """Refuse an unused definition that looks like an equation without its dt, such as dy = x."""
    used = set(tokens(" ".join(statement.right for statement in statements)))
    for line, name, _, is_equation, *_ in statements:
        unused = (
            not (is_equation or equations.rates)
            and name.isidentifier()
            and name not in used
            and name.startswith("d")
            and len(name) > 1
        )
        # A longer name, such as dtheta or delta, is suspect only if it depends on a variable.
        if unused and (re.fullmatch(r"d\w\d*", name) or equations.needs(name) & set(equations.variables)):
            cause = f"an equation needs dt or dW: write {name} = (...) dt, or rename it"
            raise ModelError(line.message_for(cause))


def _refuse_mixed_calculi(
    statements: list[_Statement], rows: list[dict[str, Expression]], equations: Equations
) -> None:
    """Refuse a noise without Stratonovich's circle beside one with it, unless both calculi agree."""
    if equations.stratonovich and equations.rates:
        raise ModelError("reactions are in Itô's calculus, so no noise may have a ∘")
    for statement, row in zip(statements, rows, strict=False) if equations.stratonovich else ():
        for source in row.keys() - {"dt"} - statement.circled:
            if equations.needs(row[source]) & set(equations.variables):
                raise ModelError(
                    statement.line.message_for(
                        f"another noise has a ∘, and {source} has none. Use one calculus"
                    )
                )
