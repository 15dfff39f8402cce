"""A model's text as a list of statements, each of which remembers its line for messages."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from probflux.errors import ModelError
from probflux.language.expression import Expression, names_in
from probflux.language.indices import MOST_CHARACTERS, expanded
from probflux.language.parser import is_differential, plain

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


def lines_of(text: str, first_line: int) -> Iterator[Line]:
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


def written_out(lines: list[Line], parameters: Collection[str]) -> Iterator[Line]:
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


def by_differential(expression: Expression) -> dict[str, Expression]:
    """Return the coefficient of dt and of each dW in an expression. Terms with neither have the key ""."""
    if not any(map(is_differential, names_in(expression))):
        return {"": expression}
    if isinstance(expression, str):
        return {expression: 1.0}
    operation, *operands = expression
    parts = [by_differential(operand) for operand in operands]
    if operation == "+":
        keys = dict.fromkeys(key for part in parts for key in part)
        return {key: ("+", *(part[key] for part in parts if key in part)) for key in keys}
    holders = [i for i, part in enumerate(parts) if set(part) != {""}]
    if not (operation in ("*", "neg") and len(holders) == 1 or operation == "/" and holders == [0]):
        raise ModelError("dt and dW must each be a plain factor of one term")
    i = holders[0]
    return {key: (operation, *operands[:i], factor, *operands[i + 1 :]) for key, factor in parts[i].items()}
