"""The printer, which writes an expression back as text so that users can see how theirs was read."""

from collections.abc import Mapping

from probflux.language.expression import FUNCTIONS, GATE, MEAN, Expression

_BINDING = {"+": 1, "neg": 2, "*": 2, "/": 2, "^": 4}  # the precedence of each operator


def to_text(expression: Expression, binding: int = 0) -> str:
    """Return an expression as text with every * shown, in brackets if its precedence is under `binding`."""
    if not isinstance(expression, tuple):
        return expression if isinstance(expression, str) else f"{expression:.15g}"
    operation, *operands = expression
    if operation == MEAN:
        return f"{MEAN}({to_text(operands[0])})"
    if operation == GATE:
        return f"if({to_text(operands[0])} > 0, {to_text(operands[1])}, 0)"
    if operation in FUNCTIONS or operation == "delta":
        return f"{operation}({', '.join(map(to_text, operands))})"
    if operation == "*":
        operands = [factor for factor in operands if factor != 1] or [1.0]
    if len(operands) == 1 and operation != "neg":
        return to_text(operands[0], binding)
    own = _BINDING[operation]
    parts = [
        to_text(part, own + (operation == "^" or (i > 0 and operation != "+")))
        for i, part in enumerate(operands)
    ]
    text = "-" + parts[0] if operation == "neg" else str(operation).replace("+", " + ").join(parts)
    return f"({text.replace('+ -', '- ')})" if own < binding else text.replace("+ -", "- ")


def equation_text(variable: str, factors: Mapping[str, Expression]) -> str:
    """Return a variable's equation, from the factor of dt and of each dW."""
    terms = [
        f"{to_text(factor, 2)} {source}".removeprefix("1 ")
        for source, factor in factors.items()
        if factor != 0
    ]
    return f"d{variable} = {' + '.join(terms) or '0 dt'}".replace("+ -", "- ")
