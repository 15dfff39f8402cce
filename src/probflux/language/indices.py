"""Indexed variables: `dx[i] = ... for i in 1..100` stands for a hundred statements, about x1 to x100."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from probflux.errors import ModelError
from probflux.language.parser import is_differential, plain, require_clear_numbers, tokens

LONGEST_RANGE = 100  # values of an index, which is as many as a model may have variables
MOST_CHARACTERS = 200_000  # in the equations, also with their ranges written out. It bounds the time to parse
_NO_EXPONENT = r"(?!(?<=[0-9.][eE])[-+−–][0-9])"  # the e of 1e-3 is not an index
_CLAUSE = re.compile(r",?\s+for\s+([^\W\d]\w*)\s+in\s+(ring\s+)?([0-9]{1,9})\s*\.\.\s*([0-9]{1,9})$")


def expanded(statement: str, taken: Collection[str]) -> list[str]:
    """Return a statement for each value of its index, or the statement itself if it has no range.

    On a `ring`, subscripts such as [i + 1] wrap round. The index may not be one of the names that are
    `taken`.
    """
    statement = with_sums(statement, taken)
    if not (clause := _CLAUSE.search(" ".join(statement.split()))):
        if re.search(r"\sfor\s", statement):
            raise ModelError("a range is written 'for i in 1..10' or 'for i in ring 1..10', in whole numbers")
        return [statement]
    body = clause.string[: clause.start()]
    index, ring = clause.group(1, 2)
    first, last = map(int, clause.group(3, 4))
    if not 1 <= (count := last - first + 1) <= LONGEST_RANGE:
        raise ModelError(f"a range has from 1 to {LONGEST_RANGE} values, not {count}")

    if index in taken:
        raise ModelError(f"{index} already has a meaning, so it can't be an index")
    require_clear_numbers(plain(body), {index})
    _require_clear_noises(body, index, range(first, last + 1))

    def at(value: int) -> str:
        def subscript(match: re.Match[str]) -> str:
            place = value + int(plain(match[1] or "0").replace(" ", ""))
            if ring and abs(place - value) >= count:
                raise ModelError(
                    f"{match[0]} goes all the way round the ring. Name other noises, as dWy[{index}]"
                )
            if place < 0 and not ring:
                raise ModelError(f"{match[0]} is negative for {index} = {value}")
            return f"[{first + (place - first) % count if ring else place}]"

        text = re.sub(rf"\[ ?{index} ?([-+−] ?[0-9]{{1,9}})? ?\]", subscript, body)
        # Outside brackets, the index is a number.
        return re.sub(rf"(?<![\w.])([0-9.]*){index}(?!\w){_NO_EXPONENT}", rf"\1({value})", text)

    return [at(value) for value in range(first, last + 1)]


def with_sums(text: str, taken: Collection[str]) -> str:
    """Return text with each sum over an index, such as sum(x[j] for j in 1..10), written out."""
    while "sum" not in taken and (found := list(re.finditer(r"(?<![^\W\d])sum\s*\(", text))):
        last, depth = found[-1], 0  # the last has no other inside it
        for end in range(last.end() - 1, len(text)):
            if not (depth := depth + (text[end] == "(") - (text[end] == ")")):
                break
        if depth or not _CLAUSE.search(" ".join(text[last.end() : end].split())):
            raise ModelError("a sum is written sum(x[j] for j in 1..10)")
        terms = " + ".join(f"({term})" for term in expanded(text[last.end() : end], taken))
        before = re.search(r"(\w+)\s*$", text[max(last.start() - 200, 0) : last.start()])
        follows_name = bool(before and before[1] not in ("and", "or", "not"))  # lest it look like a call
        text = f"{text[: last.start()]}{'*' * follows_name}({terms}){text[end + 1 :]}"
        if len(text) > MOST_CHARACTERS:
            raise ModelError(
                f"with its sums written out, this passes the limit of {MOST_CHARACTERS:,} characters"
            )
    return text


def _require_clear_noises(body: str, index: str, values: range) -> None:
    """Refuse a noise without brackets that looks indexed, such as dWi, or that is also one of the dW[i]."""
    shared = set(filter(is_differential, tokens(plain(re.sub(r"\w+\[[^\]]*\]", " ", body)))))
    for name in shared & {f"dW{index}", f"dW_{index}"}:
        raise ModelError(f"{name} would be one noise for all. Write dW[{index}], or dWc for a common one")
    for name in shared & {f"dW{link}{value}" for link in ("", "_") for value in values}:
        if "dW[" in body:
            raise ModelError(f"{name} is also one of the dW[{index}]. Give a common noise a name such as dWc")


def by_variable(entries: Mapping[Any, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return a user's entries under `plain` names. An entry for x is the default for x1, x2, …."""
    own = {plain(str(name)): entry for name, entry in entries.items()}
    stems = {
        name: stem for name in names if (stem := re.sub(r"_?[0-9]+$", "", name)) in own and stem not in names
    }
    shared = {name: own[stem] for name, stem in stems.items()}
    return shared | {name: entry for name, entry in own.items() if name not in stems.values()}
