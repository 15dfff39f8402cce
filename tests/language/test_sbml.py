"""The files are written here, by libsbml. The truth comes from the reactions' own moment equations."""

import libsbml
import numpy as np
import pytest
from scipy.constants import Avogadro

import probflux as pf


@pytest.fixture
def sbml(tmp_path):
    def read(species, *reactions, size=1.0, parameters=None, edit=lambda model: None, level=(3, 1)):
        document = libsbml.SBMLDocument(*level)
        model = document.createModel()
        _set(model.createCompartment(), Id="cell", Size=size, Constant=True)
        for name, amount in species.items():
            traits = {"HasOnlySubstanceUnits": True, "BoundaryCondition": False, "Constant": False}
            stated = amount if isinstance(amount, dict) else {"InitialAmount": amount}
            _set(model.createSpecies(), Id=name, Compartment="cell", **traits | stated)
        for name, value in (parameters or {}).items():
            _set(model.createParameter(), Id=name, Value=value, Constant=False)
        for k, (left, right, law, *reversible) in enumerate(reactions):
            reaction = _set(model.createReaction(), Id=f"r{k}", Reversible=bool(reversible), Fast=False)
            for side, create in ((left, reaction.createReactant), (right, reaction.createProduct)):
                for name, count in side.items():
                    _set(create(), Species=name, Stoichiometry=count, Constant=True)
            _set(reaction.createKineticLaw(), Math=law)
        edit(model)
        (tmp_path / "model.xml").write_text(libsbml.writeSBMLToString(document))
        return pf.SDE.from_file(tmp_path / "model.xml")

    return read


def _set(element, **values):
    for name, value in values.items():
        getattr(element, f"set{name}")(libsbml.parseL3Formula(value) if name == "Math" else value)
    return element


def moments(p):
    return p.mean()[0], p.cov().item() ** 0.5


DEATH = {"X": 1}, {}, "0.1*X"


@pytest.mark.parametrize("level", [(3, 1), (3, 2), (2, 4)])
def test_birth_and_death(sbml, level):
    sde = sbml({"X": 1000}, ({"X": 1}, {"X": 2}, "0.1*X"), ({"X": 1}, {}, "0.11*X"), level=level)
    left = np.exp(-0.2)
    assert moments(pf.evolve(sde, 20).at(20)) == pytest.approx(
        (1000 * left, (21_000 * left * (1 - left)) ** 0.5), rel=2e-3
    )


@pytest.mark.parametrize("batch", [1, 5])
def test_immigration_and_death(sbml, batch):
    p = pf.steady(sbml({"X": 0}, ({}, {"X": batch}, "20"), DEATH))
    assert moments(p) == pytest.approx((200 * batch, (100 * batch * (batch + 1)) ** 0.5), rel=1e-3)


def test_a_reversible_dimerisation_in_concentrations(sbml):
    """The exact law is a product along the chain of counts."""
    own = {"HasOnlySubstanceUnits": False}
    species = {"P": own | {"InitialConcentration": 500}, "Q": own | {"InitialAmount": 0}}
    p = pf.steady(sbml(species, ({"P": 2}, {"Q": 1}, "cell*(1e-4*P*(P - 1/cell) - 0.01*Q)", True), size=2))
    q = np.arange(501)
    logs = np.r_[0, np.log(5e-5 * (1000 - 2 * q)[:-1] * (999 - 2 * q)[:-1] / (0.01 * q[1:])).cumsum()]
    law = np.exp(logs - np.logaddexp.reduce(logs))
    assert moments(p) == pytest.approx((law @ q, (law @ q**2 - (law @ q) ** 2) ** 0.5), rel=2e-3)


def test_functions_rules_local_parameters_and_boundary_species(sbml):
    def edit(model):
        _set(model.createFunctionDefinition(), Id="hill", Math="lambda(a, b, a^2/(a^2 + b^2))")
        _set(model.createAssignmentRule(), Variable="t", Math="piecewise(2*base, time < 5, base)")
        _set(model.createAssignmentRule(), Variable="base", Math="sqrt(S) + log10(100)")
        _set(model.createInitialAssignment(), Symbol="X", Math="2*k")
        _set(model.getReaction(0).getKineticLaw().createLocalParameter(), Id="k", Value=3)

    species = {"X": 0, "S": {"InitialAmount": 9, "BoundaryCondition": True}}
    reactions = ({"S": 1}, {"X": 1}, "t*hill(S, k)"), ({"X": 1}, {}, "k*X")
    sde = sbml(species, *reactions, parameters={"k": 7, "t": 0, "base": 0}, edit=edit)
    assert (sde.names, sde.initial.mean, sde.parameters["r0_k"]) == (("X",), [14], 3)
    assert sde.generator.drift_at(np.ones((2, 1)), np.array([1, 6]))[:, 0] == pytest.approx([9 - 7, 4.5 - 7])


def test_moles_become_molecules(sbml):
    def edit(model):
        unit = _set(model.createUnitDefinition(), Id="zmol").createUnit()
        _set(unit, Kind=libsbml.UNIT_KIND_MOLE, Exponent=1, Scale=-21, Multiplier=1)
        _set(model, SubstanceUnits="zmol", ExtentUnits="zmol")

    count = 2e-21 * Avogadro
    assert moments(pf.steady(sbml({"X": 1}, ({}, {"X": 1}, "0.2"), DEATH, edit=edit))) == pytest.approx(
        (count, count**0.5), rel=1e-3
    )


def an_event(model):
    event = _set(model.createEvent(), UseValuesFromTriggerTime=True)
    _set(event.createTrigger(), Math="time > 1", InitialValue=True, Persistent=True)


@pytest.mark.parametrize(
    ("reaction", "edit", "message"),
    [
        (DEATH, an_event, "own events"),
        (DEATH, lambda model: _set(model.createAlgebraicRule(), Math="X - 1"), "algebraic rules"),
        (DEATH, lambda model: _set(model.createRateRule(), Variable="X", Math="1"), "rate rules"),
        (({"X": 1}, {}, "delay(X, 1)"), None, "delays"),
        (({"X": 1}, {}, "floor(X)"), None, "floor"),
        (({"X": 1}, {}, "k*X"), None, "'k'"),
        ((*DEATH, True), None, "r0 is reversible"),
        (({"X": 2}, {"Y": 1}, "X*(X - 1)", True), None, "r0 is reversible"),
    ],
)
def test_what_is_not_supported_is_named(sbml, reaction, edit, message):
    with pytest.raises(pf.ModelError, match=message):
        sbml({"X": 10, "Y": 0}, reaction, edit=edit or (lambda model: None))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE sbml [<!ENTITY other SYSTEM "other.txt">]><sbml>&other;</sbml>', "DOCTYPE"),
        ("<a>" * 5000 + "</a>" * 5000, "nested"),
        ("<sbml>", "not XML"),
        ("<html/>", "SBML"),
    ],
    ids=["entity", "deep", "cut short", "no SBML"],
)
def test_a_file_that_is_no_model_is_refused(tmp_path, text, message):
    (tmp_path / "model.sbml").write_text(text)
    with pytest.raises(pf.ModelError, match=message):
        pf.SDE.from_file(tmp_path / "model.sbml")
