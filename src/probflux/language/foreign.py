"""Lines in other notations, such as LaTeX's, Brian's and XPPAUT's, which are answered with our own.

They are not simply read, since whether a name is white noise, and in which calculus, is the user's to say.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

from probflux.errors import ModelError
from probflux.language.expression import CONSTANTS, FUNCTIONS
from probflux.language.parser import Scope, as_number, is_differential, parse, plain, tokens
from probflux.language.printing import equation_text
from probflux.language.statements import Line, by_differential

MOST_LINES = 12  # that one message translates
MOST_CHARACTERS = 2000  # in one of them
_RATE = re.compile(r"(?:(.+?)[\s*]*)??(?:d\s*(\w+)\s*/\s*dt|\(d\s*(\w+)\)/\(d\s*t\)|(\w+)\s*')")
_WHITE = re.compile(r"(?:xi|eta|zeta|ξ|η|ζ)(_\w+|[0-9]+)?")
_GROUP = r"\s*\{([^{}]*)\}"
_NAMED = r"\\(sinh?|cosh?|tanh?|exp|ln|log)(?![a-zA-Z])"
# An argument without brackets runs up to an operator, a differential, a noise or another function.
_BARE = r"\s*(\([^()]*\)|(?:(?!d[tWBZ]|\\(?:sin|cos|tan|exp|ln|log|xi|eta|frac|sqrt))\\?[\w.^]++\s*)+)"
# What stands for each of LaTeX's forms. Those with braces are replaced from the inside outwards.
_LATEX = (
    (r"\\(?:begin|end)\{\w+\*?\}|\\(?:left|right|[bB]igg?[lr]?)(?![a-zA-Z])|\\[][()\\]|[$&]", ""),
    (r"\\[,;:! ]|\\q?quad|~", " "),
    (r"\\(?:cdot|times)", "*"),
    (r"\\circ", "∘"),
    (r"\\\{", "("),
    (r"\\\}", ")"),
    (r"\\[dt]?frac\s*([0-9])\s*([0-9])", r"(\1/\2)"),
    (r"\\sqrt\s*([0-9])", r" sqrt(\1)"),
    (r"(?:\\(?:mathrm|text|operatorname)\{d\}|\{\\rm d\})\s*", " d"),
    (r"\\(?:mathrm|text|operatorname|mathbf)" + _GROUP, r"\1"),
    (r"\\dot\s*\{?\\?(\w+)\}?", r"d\1/dt"),
    (r"_\{(\w+)\}", r"_\1"),
    (r"\^" + _GROUP, r"^(\1)"),
    (r"\\sqrt\[(\w+)\]" + _GROUP, r" (\2)^(1/\1)"),
    (r"\\sqrt" + _GROUP, r" sqrt(\1)"),
    (r"\\[dt]?frac" + 2 * _GROUP, r"((\1)/(\2))"),
    (
        _NAMED + r"(?:\^\(?([0-9])\)?)?" + _BARE,
        lambda own: f" {own[1]}({own[3].strip('() ')})" + f"^{own[2]} " * bool(own[2]) + " ",
    ),
    (r"(?<![^\W\d])d\\(?=[a-zA-Z])", "d"),
    (r"\\(?!(?:[dt]?frac|sqrt)\b)(?=[a-zA-Z])", " "),
)


def refuse_foreign(lines: Sequence[Line], known: Sequence[str]) -> None:
    """Refuse lines in another notation, with the same lines in ours. `known` are the parameters' names."""
    declared = (re.fullmatch(r"wiener\s+([\w\s,]+)", line.text) for line in lines)
    noises = [name for found in declared if found for name in re.findall(r"\w+", found[1])]
    each = (
        (line, _translated(line.text, noises, known)) for line in lines if len(line.text) < MOST_CHARACTERS
    )
    if found := [(line, text) for line, text in each if text][:MOST_LINES]:
        ours = "".join(f"\n    {text}" for _, text in found)
        raise ModelError(found[0][0].message_for("this is in another notation") + f"\nIn ours, write:{ours}")


def _translated(text: str, noises: list[str], known: Sequence[str]) -> str | None:
    """Return a line in our notation, or None if it is in no other that is known."""
    original = text
    if second := re.search(r"\\ddot\s*\{?\\?(\w+)", text):
        return f"d{second[1]} = v dt; dv = (the acceleration) dt + (the noise's factor) dW"
    if re.search(r"\\[a-zA-Z,]|[_^]\{|^\$", text):
        for pattern, replacement in _LATEX * 6:
            text = re.sub(pattern, replacement, text)
        text = " ".join(text.translate(str.maketrans("{}[]", "()()")).split()).rstrip(".,")
    left, _, right = (part.strip() for part in plain(text).partition("="))
    if not (
        rate := _RATE.fullmatch(left.removeprefix("(").removesuffix(")") if left.startswith("((") else left)
    ):
        return text if text != original and right else None
    factor, name = rate[1], rate[2] or rate[3] or rate[4]
    # Brian has a unit after a colon. A variable or a noise may be written as a function of t.
    right = re.sub(r"(\w+)\(t\)", lambda own: own[own[1] not in FUNCTIONS], right.partition(":")[0])
    words = [_as_noise(word, noises, known) for word in tokens(f"({right})/({factor})" if factor else right)]
    names = [
        word
        for word in words
        if word.isidentifier() and not (word in FUNCTIONS or word in CONSTANTS or is_differential(word))
    ]
    with suppress(ModelError):
        row = by_differential(
            as_number(parse(" ".join(words).replace("/ dt", ""), Scope(names, differentials=True)))
        )
        return equation_text(name, {"dt": row.pop("", 0.0), **row})
    return f"d{name} = (the drift) dt + (the noise's factor) dW"


def _as_noise(word: str, noises: list[str], known: Sequence[str]) -> str:
    if word in noises:
        return f"dW{noises.index(word) + 1}"
    white = word not in known and not noises and _WHITE.fullmatch(word)
    return "dW" + (white[1] or "").lstrip("_").removeprefix("t") if white else word
