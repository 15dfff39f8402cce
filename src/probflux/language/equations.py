"""The equation language: lines of text become drift and noise."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Self

from probflux.errors import ModelError
from probflux.language.expression import Expression, names_in
from probflux.language.formulas import Formulas
from probflux.language.indices import expanded
from probflux.language.parser import Scope, as_number, is_differential, parse, plain, tokens

MOST_VARIABLES = 100
LONGEST = 200_000  # characters


@dataclass(frozen=True)
class Line:
    number: int
    text: str

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            raise ModelError(self.complaint(str(error))) from None

    def complaint(self, cause: str) -> str:
        return f"line {self.number}: {cause}\n    {self.text[:200]}"


@dataclass(frozen=True)
class Equations:
    """A model's text, understood. It holds no parameter values, so it can key compiled code."""

    variables: tuple[str, ...]
    parameters: tuple[str, ...]
    definitions: tuple[tuple[str, Expression], ...]
    drift: tuple[Expression, ...]
    noise: tuple[tuple[Expression, ...], ...]  # a row for each variable, a column for each dW
    sources: tuple[str, ...]  # the name of each dW
    lines: tuple[Line, ...]  # each variable's equation

    @classmethod
    def parse(cls, text: str, parameters: Collection[str], first_line: int = 1) -> Self:
        if len(text) > LONGEST:
            raise ModelError(f"the equations have {len(text):,} characters; the limit is {LONGEST:,}")
        statements = [(line, *_sides(line)) for line in _expanded(list(_lines(text, first_line)), parameters)]
        lines = _variables(statements, parameters)
        checked_dimension(len(lines))  # before the long work
        definitions: dict[str, Expression] = {}
        rows: list[dict[str, Expression]] = []
        for line, name, right, is_equation in statements:
            with line.blamed():
                scope = Scope(
                    [*lines, *parameters, *definitions, "t"], lines, definitions, differentials=True
                )
                expression = as_number(parse(right, scope))
                if is_equation:
                    rows.append(_by_differential(expression))
                    if "" in rows[-1]:
                        raise ModelError("a term has neither dt nor dW. Bracket the drift: (a - b*x) dt")
                    if sum("dW" in row for row in rows) > 1:
                        raise ModelError(
                            "a bare dW in several equations is ambiguous. Write dW1, dW2, ... for "
                            "independent noises, or dW1 in each for a shared one"
                        )
                elif name in scope.names or is_differential(name):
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
        )
        used = set(tokens(plain(" ".join(right for _, _, right, _ in statements))))
        for line, name, _, is_equation in statements:
            # dy = x, or dtheta = omega where theta is nowhere else, is an equation that lacks its dt.
            unused = not is_equation and name not in used and name.startswith("d") and len(name) > 1
            if unused and (re.fullmatch(r"d\w\d*", name) or equations.needs(name) & set(lines)):
                raise ModelError(
                    line.complaint(f"an equation needs dt or dW: write {name} = (...) dt, or rename it")
                )
        return equations

    def formulas(self, *expressions: Expression) -> Formulas:
        """Join some expressions to the model's definitions, which they may use."""
        return Formulas(self.definitions, expressions)

    def needs(self, *expressions: Expression) -> set[str]:
        """The names that the expressions use, directly or through definitions."""
        return self.formulas(*expressions).names

    @property
    def noise_entries(self) -> list[Expression]:
        return [entry for row in self.noise for entry in row]


def checked_dimension(count: object) -> int:
    if not isinstance(count, Integral) or not 1 <= int(count) <= MOST_VARIABLES:
        raise ModelError(f"a model has from 1 to {MOST_VARIABLES} variables, not {count}")
    return int(count)


def _lines(text: str, first_line: int) -> Iterator[Line]:
    """Statements, without comments. One goes on past a line's end while a bracket is open."""
    pending, start, unclosed = "", first_line, 0
    for number, line in enumerate([*text.removeprefix("\ufeff").splitlines(), None], first_line):
        code = (line or "").partition("#")[0].strip()
        start, pending = start if pending else number, f"{pending} {code}".strip()
        unclosed += code.count("(") - code.count(")")
        if unclosed <= 0 or line is None:
            yield from (Line(start, part.strip()) for part in pending.split(";") if part.strip())
            pending, unclosed = "", 0


def _expanded(lines: list[Line], parameters: Collection[str]) -> Iterator[Line]:
    named = {plain(line.text.partition("=")[0]).strip() for line in lines}
    length, taken = 0, {"t", *parameters, *named, *(name[1:] for name in named if name.startswith("d"))}
    for line in lines:
        with line.blamed():
            statements = expanded(line.text, taken)
            if (length := length + sum(map(len, statements))) > LONGEST:
                raise ModelError(
                    f"with their ranges written out, the equations pass the limit of {LONGEST:,} characters"
                )
        yield from (Line(line.number, statement) for statement in statements)


def _sides(line: Line) -> tuple[str, str, bool]:
    """The name on the left, the text on the right, and whether the line is an equation."""
    left, equals, right = line.text.partition("=")
    name, words = plain(left).strip(), tokens(plain(right))
    is_equation = any(map(is_differential, words))
    with line.blamed():
        if line.text.count("(") > line.text.count(")"):
            raise ModelError("a '(' is never closed")
        if "[" in name:
            raise ModelError("a line with an index ends with its range, as in 'for i in 1..10'")
        if not equals or not name.isidentifier():
            hint = ". Leave dx alone on the left, and write white noise times dt as dW" * bool(
                re.search(r"\bd\w", name)
            )
            raise ModelError(
                f"expected an equation, dx = (...) dt + (...) dW, or a definition, name = ...{hint}"
            )
        if is_equation and not (name.startswith("d") and name[1:].removesuffix("_t").isidentifier()):
            raise ModelError(f"a line with dt or dW starts with d and its variable, as in d{name} = ...")
    return name, right, is_equation


def _variables(statements: list[tuple[Line, str, str, bool]], parameters: Collection[str]) -> dict[str, Line]:
    lines: dict[str, Line] = {}
    for line, name, _, is_equation in statements:
        if is_equation:
            variable = name[1:].removesuffix("_t")
            if variable in lines:
                raise ModelError(
                    line.complaint(f"{variable} has an equation already, on line {lines[variable].number}")
                )
            if variable in parameters or variable == "t" or is_differential(variable):
                raise ModelError(line.complaint(f"{variable} can't be a variable: it already has a meaning"))
            lines[variable] = line
    if not lines:
        where = statements[0][0].complaint if statements else str
        raise ModelError(where("there is no equation. Write one such as dx = -x dt + dW"))
    return lines


def _by_differential(expression: Expression) -> dict[str, Expression]:
    """The coefficient of dt and of each dW. What has neither is under the key ''."""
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
