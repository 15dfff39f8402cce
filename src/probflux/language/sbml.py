"""The reader of SBML, which writes a model's reactions in our own text, with amounts in molecules.

Whatever it can't express is refused by name. python-libsbml is an extra, so it is imported only here.
"""

import math
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any
from xml.parsers import expat

from scipy.constants import Avogadro

from probflux.errors import ModelError
from probflux.language.expression import FUNCTIONS
from probflux.language.mathml import MathML
from probflux.language.parser import is_differential, tokens

MOST_BYTES = 20_000_000
DEEPEST = 150  # elements inside each other. libsbml would overflow its stack on many more
RESERVED = {*FUNCTIONS, "t", "pi", "and", "or", "not", "if", "for", "sum", "mean"}
HARMLESS_PACKAGES = {"layout", "render", "groups", "l3v2extendedmath"}  # none changes what a model means


def read_sbml(path: Path) -> dict[str, Any]:
    """Return the entries of a model file that says what an SBML file does."""
    try:
        import libsbml
    except ModuleNotFoundError:
        raise ModelError("SBML needs python-libsbml: run pip install 'probflux[sbml]'") from None
    document = libsbml.readSBMLFromString(_text_of(path))
    for error in map(document.getError, range(document.getNumErrors())):
        if error.isError() or error.isFatal():
            raise ModelError(
                f"is not valid SBML: line {error.getLine()}: {' '.join(error.getMessage().split())[:300]}"
            )
    if (model := document.getModel()) is None:
        raise ModelError("holds no SBML model")
    for k in range(document.getNumPlugins()):
        if (package := document.getPlugin(k).getPackageName()) not in HARMLESS_PACKAGES:
            raise ModelError(f"SBML's {package} package is not supported")
    _refuse_unsupported(model)
    return _Translation(model).entries()


def _text_of(path: Path) -> str:
    """Return a file's XML, which has been found not to point to any other file, or to nest too deeply."""
    depth = 0

    def enter(*_: Any) -> None:
        nonlocal depth
        if (depth := depth + 1) > DEEPEST:
            raise ModelError(f"is nested more than {DEEPEST} deep")

    def leave(_: str) -> None:
        nonlocal depth
        depth -= 1

    def refuse(*_: Any) -> None:
        raise ModelError("has a DOCTYPE, which SBML has no use for. Remove it")

    try:
        if path.stat().st_size > MOST_BYTES:
            raise ModelError(f"an SBML file holds at most {MOST_BYTES:,} bytes")
        text, parser = path.read_text("utf-8-sig").lstrip(), expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler, parser.StartDoctypeDeclHandler = (
            enter,
            leave,
            refuse,
        )
        parser.Parse(text, True)
    except OSError as error:
        raise ModelError(f"can't be read: {error.strerror}") from None
    except (UnicodeDecodeError, expat.ExpatError) as error:
        raise ModelError(f"is not XML in UTF-8: {error}") from None
    return text


def _refuse_unsupported(model: Any) -> None:
    reactions, rules = model.getListOfReactions(), model.getListOfRules()
    references = [own for r in reactions for own in (*r.getListOfReactants(), *r.getListOfProducts())]
    assigned = {rule.getVariable() for rule in rules} | {
        own.getSymbol() for own in model.getListOfInitialAssignments()
    }
    found = {
        "SBML's own events": model.getNumEvents(),
        "algebraic rules": any(rule.isAlgebraic() for rule in rules),
        "rate rules": any(rule.isRate() for rule in rules),
        "constraints": model.getNumConstraints(),
        "fast reactions": any(reaction.getFast() for reaction in reactions),
        "conversion factors": any(own.isSetConversionFactor() for own in (model, *model.getListOfSpecies())),
        "stoichiometries that are formulas": any(
            own.isSetStoichiometryMath() or own.getId() in assigned for own in references
        ),
        "compartments whose size follows a rule": any(
            model.getRule(own.getId()) for own in model.getListOfCompartments()
        ),
    }
    if refused := [name for name, present in found.items() if present]:
        raise ModelError(f"has {' and '.join(refused)}, which are not supported")


class _Translation:
    """Our text for an SBML model. A name that has a meaning in that text gets a trailing underscore."""

    def __init__(self, model: Any) -> None:
        self._model, self._math = model, MathML(model)
        self._names: set[str] = set()
        self._parameters: dict[str, float] = {}
        self._definitions: dict[str, str] = {}
        sized = [*model.getListOfCompartments(), *model.getListOfParameters()]
        self._ours = {own.getId(): self._fresh(own.getId()) for own in (*model.getListOfSpecies(), *sized)}
        # What each name means in SBML's formulas, and how many molecules a species has for each unit of that.
        self._symbols, self._molecules = dict(self._ours), dict[str, str]()
        for species in model.getListOfSpecies():
            factors = [
                repr(size) for size in [self._size_of(species.getSubstanceUnits() or None)] if size != 1
            ]
            room = model.getCompartment(species.getCompartment())
            if room is None:
                raise ModelError(f"the species {species.getId()} has no compartment")
            factors += [self._ours[room.getId()]] * (
                not species.getHasOnlySubstanceUnits() and room.getSpatialDimensionsAsDouble() != 0
            )
            self._molecules[species.getId()] = units = "*".join(factors) or "1"
            self._symbols[species.getId()] = (
                f"({self._ours[species.getId()]}/({units}))" if factors else self._ours[species.getId()]
            )

    def entries(self) -> dict[str, Any]:
        model = self._model
        reactions = [line for reaction in model.getListOfReactions() for line in self._lines(reaction)]
        changing = {word for line in reactions for word in tokens(line.partition("@")[0])}
        for own in (*model.getListOfCompartments(), *model.getListOfParameters()):
            is_room = own.getElementName() == "compartment"
            self._set(own.getId(), own.getSize() if is_room else own.getValue(), "1")
        initial = {}
        for species in model.getListOfSpecies():
            name, key = self._ours[species.getId()], species.getId()
            value = self._size_of(species.getSubstanceUnits() or None) * species.getInitialAmount()
            text = repr(value) if species.isSetInitialAmount() else None
            if species.isSetInitialConcentration():
                size = self._size_of(species.getSubstanceUnits() or None) * species.getInitialConcentration()
                text = f"{size!r}*{self._ours[species.getCompartment()]}"
            if name not in changing:
                self._set(
                    key, value if species.isSetInitialAmount() else text or math.nan, self._molecules[key]
                )
            elif model.getRule(key):
                raise ModelError(f"the species {key} is set both by a rule and by reactions")
            elif text := self._assigned(model.getInitialAssignment(key), self._molecules[key]) or text:
                initial[name] = text
        used = {
            word
            for text in (*reactions, *self._definitions.values(), *initial.values())
            for word in tokens(text)
        }
        for key, name in self._ours.items():
            if name in used and name not in {*changing, *self._parameters, *self._definitions}:
                raise ModelError(f"{key} has no value")
        try:
            uses = {
                name: set(tokens(text)) & self._definitions.keys() for name, text in self._definitions.items()
            }
            order = list(TopologicalSorter({name: sorted(own) for name, own in uses.items()}).static_order())
        except CycleError as error:
            raise ModelError(f"the rules for {', '.join(error.args[1])} depend on each other") from None
        lines = [f"{name} = {self._definitions[name]}" for name in order] + reactions
        is_whole = initial.keys() == changing & set(self._ours.values())
        initial = {name: self._inlined(text, order) for name, text in initial.items()}
        entries = {
            "equations": "\n".join(lines),
            "parameters": self._parameters,
            "title": model.getName() or model.getId(),
        }
        return entries | ({"initial": initial} if is_whole else {})

    def _set(self, key: str, value: float | str, units: str) -> None:
        """Make a parameter of something that no reaction changes, or a definition if a formula gives it."""
        model, name = self._model, self._ours[key]
        if text := self._assigned(model.getRule(key), units):
            self._definitions[name] = text
        elif text := self._assigned(model.getInitialAssignment(key), units):
            constants = {
                self._ours[own.getId()]
                for own in (*model.getListOfCompartments(), *model.getListOfParameters())
                if not model.getRule(own.getId())
            }
            if set(tokens(text)) & ({"t", *self._ours.values()} - constants):
                raise ModelError(
                    f"the initial assignment to {key} uses something that changes, which is not supported"
                )
            self._definitions[name] = text
        elif isinstance(value, str):
            self._definitions[name] = value
        elif math.isfinite(value):
            self._parameters[name] = value

    def _assigned(self, assignment: Any, units: str) -> str | None:
        if assignment is None:
            return None
        text = self._math.text(assignment.getMath(), self._symbols)
        return text if units == "1" else f"{text}*{units}"

    def _inlined(self, text: str, order: list[str]) -> str:
        """Write a start's definitions out, since it may name only parameters."""
        for name in reversed(order):
            text = " ".join(f"({self._definitions[name]})" if word == name else word for word in tokens(text))
            if len(text) > MOST_BYTES:
                raise ModelError("an initial assignment is too long, with its rules written out")
        return text

    def _lines(self, reaction: Any) -> list[str]:
        """Return a reaction as one line of ours or, if it is reversible, as two."""
        key, law = reaction.getId(), reaction.getKineticLaw()
        if law is None or law.getMath() is None:
            raise ModelError(f"the reaction {key} has no kinetic law")
        symbols = dict(self._symbols)
        for own in (
            law.getListOfLocalParameters() if self._model.getLevel() > 2 else law.getListOfParameters()
        ):
            if not own.isSetValue():
                raise ModelError(f"the parameter {own.getId()} of the reaction {key} has no value")
            symbols[own.getId()] = name = self._fresh(f"{key}_{own.getId()}")
            self._parameters[name] = own.getValue()
        sides = reaction.getListOfReactants(), reaction.getListOfProducts()
        left, right = (" + ".join(filter(None, map(self._term, side))) for side in sides)
        size = self._size_of(self._model.getExtentUnits() or None)
        factor = f"{size!r}*" * (size != 1)
        if not reaction.getReversible():
            return [f"{left} -> {right} @ {factor}{self._math.text(law.getMath(), symbols)}"] * bool(
                left or right
            )
        parts = self._math.difference(law.getMath(), symbols)
        for rate, side in zip(parts or ("", ""), sides, strict=True):
            named = {self._ours[own.getSpecies()] for own in side if self._term(own)}
            if not parts or (named and not named & set(tokens(rate))):
                raise ModelError(
                    f"the reaction {key} is reversible, "
                    f"and its law is not plainly a forward rate less a backward "
                    "one, so its noise is unknown. Write it as two reactions, or mark it as not reversible"
                )
        assert parts
        return [f"{left} -> {right} @ {factor}{parts[0]}", f"{right} -> {left} @ {factor}{parts[1]}"] * bool(
            left or right
        )

    def _term(self, reference: Any) -> str:
        """Return a species with its stoichiometry, or nothing if reactions don't change it."""
        if (species := self._model.getSpecies(reference.getSpecies())) is None:
            raise ModelError(f"a reaction names {reference.getSpecies()!r}, which is no species")
        if not (count := reference.getStoichiometry()) >= 0:
            raise ModelError(f"a reaction gives {species.getId()} no stoichiometry")
        fixed = species.getBoundaryCondition() or species.getConstant()
        return "" if fixed else f"{count:.9f}".rstrip("0").rstrip(".") + f" {self._ours[species.getId()]}"

    def _size_of(self, unit: str | None) -> float:
        """Return the molecules in a unit of substance. Where a file names none, amounts are counts."""
        unit = unit or self._model.getSubstanceUnits() or "substance"
        if (definition := self._model.getUnitDefinition(unit)) is None and unit in (
            "substance",
            "item",
            "dimensionless",
            "mole",
            "avogadro",
        ):
            return Avogadro if unit in ("mole", "avogadro") else 1.0
        if definition is None or definition.getNumUnits() != 1:
            raise ModelError(f"the unit of substance {unit!r} is not a number of molecules or of moles")
        own = definition.getUnit(0)
        if own.getExponentAsDouble() != 1 or not (
            own.isMole() or own.isAvogadro() or own.isItem() or own.isDimensionless()
        ):
            raise ModelError(f"the unit of substance {unit!r} is not a number of molecules or of moles")
        return (
            own.getMultiplier()
            * 10.0 ** own.getScale()
            * (Avogadro if own.isMole() or own.isAvogadro() else 1)
        )

    def _fresh(self, name: str) -> str:
        if not name.isidentifier():
            raise ModelError(f"{name!r:.60} is no valid name")
        name = "_" * is_differential(name) + name
        while name in RESERVED or name in self._names:
            name += "_"
        self._names.add(name)
        return name
