"""The reader of model files, which hold a model's equations, parameters, domain and start in TOML.

A file that ends in .xml or .sbml is read as SBML.
"""

import re
import tomllib
from pathlib import Path
from typing import Any

from probflux.errors import ModelError, unknown
from probflux.language.sbml import read_sbml

MOST_CHARACTERS = 1_000_000  # so that a large file of another kind is refused before it is read whole
TEXTS = ("title", "calculus", "equations")
TABLES = ("parameters", "domain", "initial", "labels", "data")
KEYS = dict.fromkeys(TEXTS, str) | dict.fromkeys(TABLES, dict) | {"events": list}


def read_model(path: Path) -> tuple[dict[str, Any], int]:
    """Return a model file's entries, and the number of the line on which its equations start.

    The message of a refusal is worded to follow the file's name, which the caller adds.
    """
    if path.suffix == ".pflux":
        raise ModelError("is a saved result, and this needs a model file")
    if path.suffix.lower() in (".xml", ".sbml"):
        return read_sbml(path), 1
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
        if len(text) > MOST_CHARACTERS:
            raise ModelError(f"a model file holds at most {MOST_CHARACTERS:,} characters")
        spaced = re.sub("[\u00a0\u2000-\u200a\u202f]", " ", text)  # pasted text brings typographic spaces
        entries = tomllib.loads(_quote_greek_keys(spaced))
    except OSError as error:
        hint = ". For a bundled model, run: probflux example NAME -o NAME.toml" * (not path.suffix)
        raise ModelError(f"can't be read: {error.strerror}{hint}") from None
    except UnicodeDecodeError:
        raise ModelError(
            "is not UTF-8 text. Save it as UTF-8. PowerShell's > writes UTF-16, so for a bundled model "
            "run: probflux example NAME -o NAME.toml"
        ) from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"is not valid TOML: {error}") from None
    _check_entries(entries)
    opening = re.search(r"^\s*equations\s*=\s*(\"\"\"\n|'''\n)?", text, re.MULTILINE)
    return entries, 1 + text.count("\n", 0, opening.end() if opening else 0)


def _check_entries(entries: dict[str, Any]) -> None:
    """Refuse keys that are unknown, misplaced or of the wrong type, and a file without equations."""
    for key, value in entries.items():
        if key not in KEYS:
            raise ModelError(unknown("key", key, KEYS))
        if not isinstance(value, KEYS[key]):
            wanted = (
                "text in quotes"
                if KEYS[key] is str
                else f"a table: [{key}]"
                if key in TABLES
                else "tables: [[events]]"
            )
            raise ModelError(f"{key} must be {wanted}")
    for table in TABLES:
        for key, value in entries.get(table, {}).items():
            if key in TEXTS and isinstance(value, str):
                raise ModelError(f"{key} stands under [{table}]. Move it above the first [table]")
    if "equations" not in entries:
        raise ModelError('has no equations. Add equations = """dx = -x dt + dW"""')


def _quote_greek_keys(text: str) -> str:
    """Put quotes round each table key that is not ASCII, such as σ. TOML needs them, but few type them."""
    head, *tables = re.split(r"(?m)^(?=[ \t]*\[)", text)
    return head + re.sub(r"(?m)^[ \t]*(?=\w*[^\x00-\x7f])(\w+)(?=[ \t]*=)", r'"\1"', "".join(tables))
