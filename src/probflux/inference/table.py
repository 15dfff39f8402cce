"""Tables of data: from a pandas frame, a mapping of arrays, or a text file as people save it.

pandas is imported only when it is needed, since it is slow to import.
"""

import csv
import io
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from probflux.arguments import as_path
from probflux.errors import ModelError, unknown
from probflux.language.parser import plain
from probflux.numerics.arrays import Array, Mask

MOST_BYTES = 5 * 10**8  # of a file, which is read whole
TITLE_LINES = 50  # within which the header must come
SEPARATORS = "\t;,"
SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800, "year": 31557600}
_NUMBER = re.compile(r"[-+]?[0-9.,]+(e[-+]?[0-9]+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """Named columns, with the number by which the user knows each row. A file's cells are still text."""

    frame: Any
    rows: Array
    source: str  # how a message speaks of the table
    separator: str = ""

    @classmethod
    def of(cls, table: Any, expected: Collection[str] = ()) -> Self:
        """Read what the user gave. A file's header is its first line that names the `expected` columns."""
        import pandas as pd

        if isinstance(table, str | PathLike):
            found = cls._from_file(as_path(table), expected)
        elif isinstance(table, pd.DataFrame | Mapping):
            try:
                frame = (
                    table.copy()
                    if isinstance(table, pd.DataFrame)
                    else pd.DataFrame({k: np.array(v, subok=True) for k, v in table.items()})
                )
            except (TypeError, ValueError):
                raise ModelError("the table's columns must be flat arrays of one length") from None
            named = [name for name in frame.index.names if name and name not in frame.columns]
            frame = frame.reset_index(named) if named else frame
            found = cls(
                frame.reset_index(drop=True), np.arange(len(frame)), "the table (whose first row is 0)"
            )
        else:
            raise ModelError(
                f"a table is a pandas frame, a mapping of arrays or a file's path, not {table!r:.80}"
            )
        found.frame.columns = [plain(str(name)).strip() for name in found.frame.columns]
        if not len(found.frame):
            raise ModelError(f"{found.source} has no rows")
        return found

    def part(self, chosen: Mask) -> Self:
        return type(self)(self.frame[chosen], self.rows[chosen], self.source, self.separator)

    def find(self, name: str, others: Collection[str] = ()) -> str | None:
        """Return the column of this name, or else of it in another letter case, if not one of `others`."""
        columns, name = list(self.frame.columns), plain(name).strip()
        found = [own for own in columns if own == name]
        found = found or [own for own in columns if own.casefold() == name.casefold() and own not in others]
        if len(found) > 1:
            raise ModelError(f"{self.source} has {len(found)} columns called {name!r}. Rename all but one")
        return found[0] if found else None

    def column(self, name: Any, others: Collection[str] = ()) -> str:
        """Return what `find` does, or refuse a name that no column has."""
        if not (isinstance(name, str) and (found := self.find(name, others))):
            raise ModelError(
                f"in {self.source}: " + unknown("column", name, map(repr_safely, self.frame.columns))
            )
        return found

    def labels(self, column: str, as_written: bool = False) -> tuple[Array, list[Any]]:
        """Return the index of each row's value among the column's distinct ones, and those as `label`s.

        Names, such as those of subjects, are taken `as_written`, since 1.1 and 1.10 are then two.
        """
        codes, values = self.frame[column].factorize()
        labels = list(map(label, values))
        self.require(
            (codes >= 0) & ~np.array([own == "" for own in labels] + [True])[codes], column, "is missing"
        )
        labels = [str(own).strip() for own in values] if as_written else labels
        distinct = {own: k for k, own in enumerate(dict.fromkeys(labels))}
        return np.array([distinct[own] for own in labels])[codes], list(distinct)

    def numbers(self, column: str) -> Array:
        """Return a column as finite numbers, or say which row has none."""
        import pandas as pd

        cells = self.frame[column]
        if cells.dtype.kind in "cmM":
            raise ModelError(
                f"in {self.source}: {column} holds {cells.dtype} values, and this needs real numbers"
            )
        if cells.dtype.kind not in "biuf":
            cells = cells.astype(str).str.replace("−", "-").str.strip()
            if (commas := cells.str.contains(",", regex=False)).any():
                self.require(
                    ~cells.str.contains(".", regex=False), column, "has a point, where others have a comma"
                )
                if (
                    self.separator != ";"
                    and cells[commas].str.fullmatch(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}").all()
                ):
                    self.refuse(commas.argmax(), column, "has a comma, which may mark decimals or thousands")
                cells = cells.str.replace(",", ".")
            elif self._has_decimal_commas and cells.str.fullmatch(r"[-+]?[0-9]{1,3}(\.[0-9]{3})?").all():
                self.require(
                    ~cells.str.contains(".", regex=False), column, "has a point, which may mark thousands"
                )
        values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        self.require(np.isfinite(values), column, "is missing, or is no finite number")
        return values

    def times(self, column: str, unit: str | None) -> Array:
        """Return a column of numbers as it is, and one of dates in the `unit`, since the earliest."""
        import pandas as pd

        cells = self.frame[column]
        is_text = cells.dtype.kind not in "biufmM"
        if cells.dtype.kind not in "mM" and not (
            is_text and re.search(r"\d[-/.:]\d+[-/.:]\d|\d{4}-\d", str(cells.iloc[0]))
        ):
            if unit is not None:
                raise ModelError(
                    f"unit is for dates, and {column} holds numbers, which are in the model's own unit"
                )
            return self.numbers(column)
        if not isinstance(unit, str) or (key := unit.lower().removesuffix("s")) not in SECONDS:
            raise ModelError(
                f"{column} holds dates, so give the model's unit of time: unit= one of {', '.join(SECONDS)}"
            )
        if is_text:
            text = cells.astype(str).str.strip()
            forms = [
                "ISO8601",
                *(
                    day + clock
                    for day in ("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y")
                    for clock in ("", " %H:%M", " %H:%M:%S")
                ),
            ]
            tried = [pd.to_datetime(text, format=form, errors="coerce", utc=True) for form in forms]
            cells, second = sorted(tried, key=lambda dates: dates.isna().sum())[:2]
            if second.notna().all() and not second.equals(cells):
                raise ModelError(
                    f"the dates in {column} may have the day or the month first. Write them as 2024-03-01"
                )
        self.require(cells.notna(), column, "is missing, or is no date such as 2024-03-01")
        since = cells if cells.dtype.kind == "m" else cells - cells.min()
        return since.dt.total_seconds().to_numpy() / SECONDS[key]

    def require(self, fine: Any, column: str, fault: str) -> None:
        """Refuse the first row that is not `fine`."""
        if len(bad := np.flatnonzero(~np.asarray(fine, bool))):
            self.refuse(bad[0], column, fault + f" (and so in {len(bad) - 1:,} more)" * (len(bad) > 1))

    def refuse(self, row: Any, column: str, fault: str) -> NoReturn:
        cell = str(self.frame[column].iloc[row])
        raise ModelError(
            f"in {self.source}, row {self.rows[row]}: {repr_safely(column)} = {cell!r:.60} {fault}"
        )

    @property
    def _has_decimal_commas(self) -> bool:
        return self.separator == ";" and bool(
            re.search(r"\d,\d", "".join(map(str, self.frame[:TITLE_LINES].to_numpy().ravel())))
        )

    @classmethod
    def _from_file(cls, path: Path, expected: Collection[str]) -> Self:
        import pandas as pd

        try:
            if path.stat().st_size > MOST_BYTES:
                raise ModelError(f"{path}: a table holds at most {MOST_BYTES:,} bytes")
            text = path.read_text("utf-8-sig")
            title, separator = _header(
                text.split("\n", TITLE_LINES + 1)[:-1]
                if text.count("\n") > TITLE_LINES
                else text.split("\n"),
                expected,
            )
            body = io.StringIO(text.split("\n", title)[-1])
            cells = pd.read_csv(
                body, sep=separator, header=None, dtype=str, na_filter=False, skip_blank_lines=False
            )
        except OSError as error:
            raise ModelError(f"{path}: can't be read: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ModelError(f"{path}: is not UTF-8 text. Save it as CSV UTF-8") from None
        except (pd.errors.ParserError, pd.errors.EmptyDataError, csv.Error) as error:
            cause = re.sub(
                r"(?<=line )\d+", lambda line: str(int(line[0]) + title), str(error).split(": ")[-1].strip()
            )
            raise ModelError(
                f"{path}: is no table: {cause}. With decimal commas, part the columns by semicolons"
            ) from None
        cells = cells.iloc[1:].fillna("").set_axis(list(cells.iloc[0].str.removeprefix("# ")), axis="columns")
        maybe = cells[cells.iloc[:, 0].str.strip() == ""]
        cells = cells.drop(maybe.index[[not "".join(row).strip() for row in maybe.to_numpy()]])
        return cls(cells, cells.index.to_numpy() + title + 1, str(path), separator)


def label(value: Any) -> Any:
    """Return a cell in a form that is the same however it was written: 1, "1,0" and "TRUE" are all 1.0."""
    text = str(value).strip()
    if _NUMBER.fullmatch(text) and len(re.findall("[.,]", text)) < 2 and re.search(r"\d", text):
        return float(text.replace(",", "."))
    return {"true": 1.0, "false": 0.0, "nan": "", "na": "", "n/a": ""}.get(text.casefold(), text)


def repr_safely(name: str) -> str:
    """Return a name from the data for a message, without control characters that a terminal would obey."""
    return name[:60] if name.isprintable() else repr(name[:60])


def _header(lines: list[str], expected: Collection[str]) -> tuple[int, str]:
    """Return the number of lines above the header, and what parts its names."""

    def fields(line: str, separator: str) -> list[str]:
        return [
            plain(own).strip().casefold()
            for own in next(csv.reader([line[: 10**5].removeprefix("# ")], delimiter=separator), [])
        ]

    # A line of one name has no separator. With a semicolon for it, commas below are decimal.
    filled = [(k, line) for k, line in enumerate(lines) if line.strip(SEPARATORS + " ")]
    split = [(k, next((s for s in SEPARATORS if len(fields(line, s)) > 1), ";"), line) for k, line in filled]
    wanted = {plain(name).strip().casefold() for name in expected}
    for k, separator, line in split:
        if wanted and wanted <= set(fields(line, separator)):
            return k, separator
    for (k, separator, line), (_, below) in zip(split, filled[1:], strict=False):
        names, cells = fields(line, separator), fields(below, separator)
        if (
            len(names) == len(cells)
            and not any(map(_NUMBER.fullmatch, names))
            and any(map(_NUMBER.fullmatch, cells))
        ):
            return k, separator
    return (split[0][0], split[0][1]) if split else (0, ",")
