import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probflux as pf

POINTS = np.array([[-0.7, 0.4], [0.3, 1.1], [1.2, -0.2]])


def coefficients(sde):
    x = POINTS[:, : sde.dim]
    return np.hstack([sde.generator.drift_at(x, 0.5), sde.generator.diffusion_at(x, 0.5).reshape(len(x), -1)])


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("dx = -x dt + 2 dB_t", "dx = -x dt + 2 dW"),
        ("dx = dB; dy = dZ", "dx = dW1; dy = dW2"),
        ("dx = e^-x dt + 2e^(x/2) dW", "dx = exp(-x) dt + 2exp(x/2) dW"),
        ("dx = x ∘ dW", "dx = x/2 dt + x dW"),
        (
            "r = x^2 + y^2; U = r^2/4; dx = -dU/dx dt + dW1; dy = -∂U/∂y dt",
            "dx = -x*(x^2 + y^2) dt + dW; dy = -y*(x^2 + y^2) dt",
        ),
        ("dx = ((x > 0) + 2heaviside(x - 1)) dt + dW", "dx = (1.5 + sign(x)/2 + sign(x - 1)) dt + dW"),
        ("dx = if(x > 0 and t < 1, sqrt(x), 0) dt + dW", "dx = sqrt(max(x, 0)) dt + dW"),
        (
            "dx[i] = 2 sum(j*x[j] - x[i] for j in 1..2) dt + dW[i] for i in 1..2",
            "dx1 = (4x2 - 2x1) dt + dW1; dx2 = 2x1 dt + dW2",
        ),
        ("dx = dW1; dy = 2 dW2; dW1 dW2 = -0.6 dt", "dx = dW1; dy = -1.2 dW1 + 1.6 dW2"),
        ("dx = dB_1; dy = dB_2; dB_1*dB_2 = dt", "dx = dW1; dy = dW1"),
        ("-> 2x @ 3; x + y -> y @ 1; 0 -> y @ 4", "dx = 5 dt + sqrt(13) dW1; dy = 4 dt + 2 dW2"),
        # The user's own names keep their meanings.
        ("e = 2; dB = 3; sum = 4; dx = e^x dB sum*(x) dt + dW", "dx = 12x*2^x dt + dW"),
    ],
)
def test_a_notation_means_what_its_plain_form_does(text, plain):
    np.testing.assert_allclose(
        coefficients(pf.SDE.parse(text)), coefficients(pf.SDE.parse(plain)), atol=1e-12
    )


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("dv/dt = (1 - v)/tau + s*xi*tau**-0.5 : volt", "dv = (1 - v)/tau dt + s/sqrt(tau) dW"),
        ("tau*dv/dt = -v + s*xi_1", "dv = -v/tau dt + s/tau dW"),
        ("wiener w\nx' = y\ny' = -sin(t)*x + s*w", "dx = y dt; dy = -sin(t)*x dt + s dW"),
        (r"$dX_t = -\frac{X_t}{\tau}\,dt + \sqrt{2 s}\,\mathrm{d}W_t$", "dX = -X/tau dt + sqrt(2s) dW"),
        (r"\dot{x} = x - x^{3} + \sqrt{\frac{s}{2}} \xi(t)", "dx = (x - x^3) dt + sqrt(s/2) dW"),
        (r"dx = \sin^2 \tau x\,dt + \sqrt[3]{s} \cos(x)\,dW", "dx = sin(tau*x)^2 dt + s^(1/3)*cos(x) dW"),
        (r"\frac{dx}{dt} = -\tau x + s \eta(t)", "dx = -tau*x dt + s dW"),
    ],
)
def test_another_notation_is_answered_with_ours(text, plain):
    parameters = {"tau": 3, "s": 0.7}
    with pytest.raises(pf.ModelError, match="another notation") as refusal:
        pf.SDE.parse(text, parameters)
    ours = pf.SDE.parse(str(refusal.value).partition("In ours, write:")[2], parameters)
    np.testing.assert_allclose(coefficients(ours), coefficients(pf.SDE.parse(plain, parameters)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dx = dW1; dy = dW2; dW1 dW2 = 1.1 dt", "no noise can have"),
        (
            "dx = dW1; dy = dW2; dz = dW3; dW1 dW2 = 0.9 dt; dW1 dW3 = 0.9 dt; dW2 dW3 = -0.9 dt",
            "no noise can have",
        ),
        ("dx = dW1; dW1 dW2 = 0.5 dt", "no equation has dW2"),
        ("dx = x ∘ dW1 + x dW2", "Use one calculus"),
        ("dx = dB; dy = dB", "a bare dB"),
        ("A <-> B @ 1", "one way"),
        ("A -> B", "whole rate"),
        ("dx = sum(x) dt", "a sum is written"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(pf.ModelError, match=message):
        pf.SDE.parse(text)


WORDS = r"""dx dy dU dt dW dW1 dW2 dB x y U A B e t xi = = ( ) ( ) [ ] { } + - * / ^ , ; > < -> @ ' ∘ :
0 1 2.5 1e999 if sum
    for in j 1..3 and not mean heaviside sqrt normal wiener \frac \dot \sqrt $ _ ∅ ² #""".split()
GOOD = (
    "U = x^2",
    "dx = -dU/dx dt + dW1",
    "dy = if(x > 0, 1, y) dB",
    "A + B -> 2A @ A*B",
    "dW1 dB = 0.5 dt",
    "z' = xi",
)


@settings(max_examples=400)
@given(
    st.lists(
        st.one_of(
            st.sampled_from(GOOD),
            st.text(max_size=12),
            st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join),
        ),
        max_size=5,
    ),
    st.integers(0, 80),
    st.sampled_from(["", *WORDS]),
)
def test_any_text_gives_a_model_or_a_model_error(lines, place, word):
    text = "\n".join(lines)
    try:
        sde = pf.SDE.parse(text[:place] + word + text[place:], amounts={"A": 3, "B": 4})
    except pf.ModelError as error:
        assert str(error)
    else:
        x = np.ones((2, sde.dim))
        assert str(sde) and sde.generator.seeing(x).drift_at(x).shape == x.shape
