import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probflux as pf
from benchmarks.fitting import DECISION, WALLS

CLEAN = "rt,upper,v\n0.5,1,0.25\n1.25,0,0.25\n0.75,1,2\n"
WALK = pf.SDE.parse("dx = dW")


def read(text, tmp_path, encoding="utf-8"):
    (tmp_path / "d.csv").write_bytes(text.encode(encoding))
    trials = pf.ExitTimes(tmp_path / "d.csv", "rt", "upper", WALLS).observations(DECISION)
    return (
        trials.times.tolist(),
        trials.ways.tolist(),
        trials.conditions.values[trials.conditions.rows, 0].tolist(),
    )


@settings(max_examples=60)
@given(
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), (", ", ".")]),
    st.sampled_from(["", "Run 3, monkey A\n", "Trials;;\n\n", "\n"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from([str, str.upper]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.booleans(),
)
def test_a_file_as_people_save_it_is_the_clean_one(
    tmp_path_factory, marks, title, ending, case, encoding, padded
):
    text = case(CLEAN + ",,\n" * padded).translate(dict(zip(map(ord, ",."), marks, strict=True)))
    found = read((title + text).replace("\n", ending), tmp_path_factory.mktemp("table"), encoding)
    assert found == ([0.5, 1.25, 0.75], [1, 0, 1], [0.25, 0.25, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A title\n\n" + CLEAN.replace("1.25", ""), "row 5: rt = '' is missing"),
        (CLEAN.replace("1.25", "-1"), "row 3: rt = '-1' is impossible"),
        (CLEAN.replace("1.25,0", "1.25,2"), "row 3: upper = '2' names no wall"),
        (CLEAN.replace(",1,2", ",,2"), "row 4: upper = '' is missing"),
        (CLEAN.replace("1.25", "1,25"), "line 3.*decimal commas"),
        ("rt\tupper\n1,250\t1\n980\t0\n", "row 2.*decimals or thousands"),
        ("rt;upper\n1,25;1\n1.5;0\n", "row 3.*a point"),
        ("rt,RT ,Rt,upper,rt\n1,1,1,1,1\n", "2 columns called"),
        ("rts,upper\n1,1\n", "did you mean 'rts'"),
        ("rt,upper\n", "no rows"),
        ("", "no table"),
    ],
)
def test_a_fault_is_named_with_its_row(text, message, tmp_path):
    with pytest.raises(pf.ModelError, match=message):
        read(text, tmp_path)


def test_one_column_with_decimal_commas(tmp_path):
    (tmp_path / "d.csv").write_text("Beads\nX\n0,5\n\n-1,25\n")
    assert pf.Snapshots(tmp_path / "d.csv").observations(WALK).x.ravel().tolist() == [0.5, -1.25]


@pytest.mark.parametrize(
    "dates",
    [
        ["2024-02-28", "2024-03-01"],
        ["28.02.2024", "01.03.2024"],
        ["03/01/2024", "02/28/2024"],
        pd.to_datetime(["2024-02-28", "2024-03-01"]),
    ],
)
def test_dates_need_a_unit(dates):
    table = {"t": dates, "x": [0, 1]}
    assert pf.TimeSeries(table, unit="days").observations(WALK).gaps == np.array([2])
    with pytest.raises(pf.ModelError, match="holds dates"):
        pf.TimeSeries(table)


def test_a_series_must_run_one_way_within_each_path():
    table = {"t": [0, 1, 0, 2], "x": [0, 1, 5, 7], "bead": list("aabb")}
    assert pf.TimeSeries(table, path="bead").observations(WALK).gaps.tolist() == [1, 2]
    with pytest.raises(pf.ModelError, match="row 2.*no later"):
        pf.TimeSeries(table).observations(WALK)
    with pytest.raises(pf.ModelError, match="day or the month"):
        pf.TimeSeries({"t": ["01/02/2024", "01/03/2024"], "x": [0, 1]}, unit="day")


def test_a_header_as_numpy_writes_it(tmp_path):
    np.savetxt(path := tmp_path / "a.csv", [[0, 1], [1, 2]], delimiter=",", header="t,x")
    assert pf.TimeSeries(path).table.numbers("t").tolist() == [0, 1]
