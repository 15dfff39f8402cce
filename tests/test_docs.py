"""The manual's examples print what the manual says that they print, and its links lead somewhere.

An example shows its output in a comment after each `print`, or in a `text` block right after the code.
"""

import re
from decimal import Decimal
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted(str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# The examples in hardware.md need worker processes or a cluster.
RUNNABLE = [
    "README.md",
    "docs/tutorial.md",
    "docs/models.md",
    "docs/mean-field.md",
    "docs/time-scales.md",
    "docs/events.md",
    "docs/fitting.md",
    "docs/interface.md",
    "docs/methods.md",
    "docs/architecture.md",
]

EXAMPLE = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
NUMBER = r"-?\d+(?:\.\d*)?(?:e[-+]?\d+)?"
# A number with its error bar, if it has one; or a word; or a single sign.
TOKEN = re.compile(rf"(about )?({NUMBER})(?: ± ({NUMBER}))?|(\w+|\S)")
# The ends of a summary's lines: error estimates, cell counts, timings and the noise of simulated paths.
INCIDENTAL = re.compile(r"(estimated error|method \w+|with simulation|weak form).*")


def agrees(shown: str, printed: str) -> bool:
    """Return whether the printed text has the words that are shown, and numbers close to those shown.

    A whole number must be exact. Any other may be off by one in its last shown digit, plus its shown error
    bar. A number after "about" may be off tenfold, and the size of a printed error bar is not compared.
    """
    ours, theirs = (TOKEN.findall(INCIDENTAL.sub(r"\1", text)) for text in (shown, printed))
    return len(ours) == len(theirs) and all(map(_same_token, ours, theirs))


def _same_token(shown: tuple[str, ...], printed: tuple[str, ...]) -> bool:
    (about, number, bar, word), (_, value, printed_bar, printed_word) = shown, printed
    if word or printed_word:
        return word == printed_word
    if about:
        return 0.1 < float(value) / float(number) < 10
    last_digit = 0 if number.lstrip("-").isdigit() else 10.0 ** Decimal(number).as_tuple().exponent
    return bool(bar) == bool(printed_bar) and abs(float(value) - float(number)) <= last_digit + float(
        bar or 0
    )


def prose(path: Path) -> str:
    """Return a page without its blocks of code."""
    return re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.DOTALL)


def anchors(path: Path) -> set[str]:
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", RUNNABLE)
def test_the_examples_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    examples, names = EXAMPLE.findall((ROOT / page).read_text("utf-8")), {}
    assert any("print(" in code for code, _ in examples)
    for code, block in examples:
        exec(code, names)
        shown = "\n".join([*re.findall(r"^print\(.*\)  # (.*)", code, re.MULTILINE), block])
        printed = capsys.readouterr().out
        assert agrees(shown, printed), f"{page} shows\n{shown}\nbut the example prints\n{printed}"


@pytest.mark.parametrize(
    ("shown", "printed", "verdict"),
    [
        ("8.71 ± 0.005", "8.71321 ± 0.3", True),
        ("8.71 ± 0.005", "8.73 ± 0.3", False),
        ("8.71 ± 0.005", "8.71", False),
        ("1.44e-09", "1.4389e-09", True),
        ("1.44e-09", "0.0", False),
        ("[[1.024] [-0.974]]", "[[ 1.0241]\n [-0.97399]]", True),
        ("-0.974", "0.974", False),
        ("[1, 2]", "[1, 1]", False),
        ("about 0.001", "0.003", True),
        ("about 0.001", "0.1", False),
        ("method grid, 90 cells, 1 s", "method grid, 1,200 cells, 5 s", True),
        ("method grid, 90 cells, 1 s", "method score, 90 cells, 1 s", False),
        ("0.5", "nan", False),
        ("", "0.5", False),
    ],
)
def test_a_wrong_output_is_noticed(shown, printed, verdict):
    assert agrees(shown, printed) == verdict


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    source = ROOT / page
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(source)):
        name, _, anchor = link.partition("#")
        target = source.parent / name if name else source
        assert target.exists(), f"{page} links to {link}, but there is no such file"
        assert not anchor or anchor in anchors(target), (
            f"{page} links to {link}, but there is no such heading"
        )
