"""Model files, in TOML."""

import re
import tomllib
from pathlib import Path
from typing import Any

from probflux.errors import ModelError, unknown

LARGEST = 1_000_000  # characters
TABLES = ("parameters", "domain", "initial", "labels")
KEYS = {"title": str, "calculus": str, "equations": str, **dict.fromkeys(TABLES, dict)}


def read_model(path: Path) -> tuple[dict[str, Any], int]:
    """The file's entries, and the number of the line on which its equations start."""
    if path.suffix == ".pflux":
        raise ModelError("is a saved result, and this needs a model file")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST + 1)
        if len(text) > LARGEST:
            raise ModelError(f"a model file holds at most {LARGEST:,} characters")
        entries = tomllib.loads(
            _quote_greek_keys(re.sub("[\u00a0\u2000-\u200a\u202f]", " ", text))
        )  # pasted spaces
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
    for key, value in entries.items():
        if key not in KEYS:
            raise ModelError(unknown("key", key, KEYS))
        if not isinstance(value, KEYS[key]):
            raise ModelError(
                f"{key} must be " + ("text in quotes" if KEYS[key] is str else f"a table: [{key}]")
            )
    for table in TABLES:
        for key, value in entries.get(table, {}).items():
            if key in ("title", "calculus", "equations") and isinstance(value, str):
                raise ModelError(f"{key} stands under [{table}]. Move it above the first [table]")
    if "equations" not in entries:
        raise ModelError('has no equations. Add equations = """dx = -x dt + dW"""')
    opening = re.search(r"^\s*equations\s*=\s*(\"\"\"\n|'''\n)?", text, re.MULTILINE)
    return entries, 1 + text.count("\n", 0, opening.end() if opening else 0)


def _quote_greek_keys(text: str) -> str:
    """TOML wants quotes round a key such as σ, which nobody types."""
    head, *tables = re.split(r"(?m)^(?=[ \t]*\[)", text)
    return head + re.sub(r"(?m)^[ \t]*(?=\w*[^\x00-\x7f])(\w+)(?=[ \t]*=)", r'"\1"', "".join(tables))
