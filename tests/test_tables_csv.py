"""CSV files as people and spreadsheets write them."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import dquant as dq
from dquant.storage.tables import TableError, csv

CLEAN = "pt,eta,label\n1234.5,-0.25,a b\n2,3,c\n"
VALUES = [[1234.5, -0.25], [2, 3]]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "it's [a]*.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return dq.open_events(path, **options).compute(scheduler="sync")

    return read


@pytest.fixture
def tiny_blocks(monkeypatch):
    """So that a short file has rows beyond its head and its first batch."""
    monkeypatch.setattr(csv, "BLOCK_BYTES", 256)
    monkeypatch.setattr(csv, "HEAD_CHARACTERS", 1)


FORMS = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "padding": CLEAN.replace(",", " , "),
    "title": "Run 7\n\n" + CLEAN,
    "padded title": "Run,,\n,,\n" + CLEAN,
    "comments": "# Made today\n" + CLEAN + "# The end\n",
    "savetxt": "# " + CLEAN,
    "empty rows": CLEAN.replace("b\n", "b\n\n  \n,,\n") + ",,\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "pandas index": ",pt,eta,label\n0,1234.5,-0.25,a b\n1,2,3,c\n",
    "quoted header": '"pt";"eta";"LABEL"\n1234.5;-0.25;a b\n2;3;c\n',
    "decimal commas": "pt;eta;label\n1.234,5;-0,25;a b\n2;3;c\n",
    "title and decimal commas": "Run 7\n\npt;eta;label\n1234,5;-0,25;a b\n2,0;3,0;c\n",
    "title and bars": "Run 7\n\n" + CLEAN.replace(",", "|"),
    "savetxt with spaces": '# pt eta label\n1234.5 -0.25 "a b"\n2 3 c\n',
    "thousands": 'pt,eta,label\n"1,234.5",\u22120.25,a b\n2,+3,c\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(read, form):
    events = read(FORMS[form])
    assert events.feature.values.tolist() == ["pt", "eta"]
    assert_array_equal(events.features, VALUES)
    assert events.label.values.tolist() == ["a b", "c"]


@pytest.mark.parametrize(
    "text", ["1,NA,3\n4,5,6\n", "1,,3\r4,5,6\r", "1 nan 3\n4 5 6\n", "Title\n\n1,?,3\n4,5,6"]
)
def test_without_a_header_the_first_row_is_an_event(read, text):
    events = read(text)
    assert events.feature.values.tolist() == ["column0", "column1", "column2"]
    assert_array_equal(events.features, [[1, np.nan, 3], [4, 5, 6]])


@pytest.mark.parametrize(
    ("text", "option", "value", "expected"),
    [
        ("x;y\n1.234;1\n", "decimal", ",", [[1234, 1]]),
        ("x;y\n1,234;1\n", "decimal", ",", [[1.234, 1]]),
        ('x,y\n"1,234",1\n', "decimal", ".", [[1234, 1]]),
        ("1,5;a, b\n3,5;c, d\n", "delimiter", ";", [[1.5], [3.5]]),
        ("x\n1,5\n2,5\n", "skip_rows", 1, [[1, 5], [2, 5]]),
        ("0,1\n5,6\n", "header", True, [[5, 6]]),
        ("0,1\n5,6\n", "header", False, [[0, 1], [5, 6]]),
        ("x,400\n5,6\n", "header", True, [[5, 6]]),
        ("1,2\n3,4,5\n6,7,8\n", "skip_rows", 1, [[3, 4, 5], [6, 7, 8]]),
        ("1,2\na,b,c\n3,4,5\n", "skip_rows", 1, [[3, 4, 5]]),
        ("x,µ\n1,2\n".encode("cp1252"), "encoding", "cp1252", [[1, 2]]),
        ("x,y\n1,2\n".encode("utf-16"), "encoding", "utf-16", [[1, 2]]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, text, option, value, expected):
    with pytest.raises(TableError, match=f"{option}="):
        read(text)
    assert_array_equal(read(text, **{option: value}).features, expected)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("7,8", "Expected 3 columns, got 2"),
        ("7,8,a,9\n", "Expected 3 columns, got 4"),
        ("7,oops,a\n", "'y' holds 'oops' in row 201 of"),
        ("x,y,label\n7,8,a\n", "'x' holds 'x' in row 201 of"),
        ("7,123456789012345678901,a\n", "'y' holds '123456789012345678901'"),
        (f"7,{2**53 + 1},a\n", "'y' in .* does not fit float64"),
        ('7,8,"a\n7,8,a\n', "quote opens in row 201"),
    ],
)
def test_a_late_fault_is_reported(read, tiny_blocks, last, message):
    with pytest.raises(TableError, match=message) as caught:
        read("x,y,label\n" + "1,2,a\n" * 200 + last)
    assert "it's [a]*.csv" in str(caught.value)


def test_types_fit_every_row(read, tiny_blocks):
    text = "x,run,gap,label,ok\n" + "1,5,1,1,true\n" * 200 + '1.5,6,N/A,"NA,\nor not",FALSE\n'
    events = read(text, features=["x"]).isel(event=[0, -1])
    assert_array_equal(events.features, [[1], [1.5]])
    assert_array_equal(events.run.values, np.array([5, 6]), strict=True)
    assert_array_equal(events.gap, [1, np.nan])
    assert events.label.values.tolist() == ["1", "NA,\nor not"]
    assert_array_equal(events.ok.values, np.array([True, False]), strict=True)


def test_labels_keep_their_words(read):
    events = read("x,label\n1,NA\n2,\n3,None\n4,e\u0301\n5,\u00e9\n")
    assert events.label.fillna("missing").values.tolist() == [
        "NA",
        "missing",
        "None",
        "\u00e9",
        "\u00e9",
    ]


def test_only_an_empty_column_is_no_feature(read):
    assert read("x,y,note\n1,NaN,\n2,NaN,\n").feature.values.tolist() == ["x", "y"]
    assert read("x,y\n").features.shape == (0, 2)
    with pytest.raises(TableError, match="is empty"):
        read("")


@pytest.mark.parametrize(
    ("first", "second", "date_format"),
    [
        ("2024-02-01", "2024-02-13", None),
        ("2024-02-01T05:30:00+05:30", "2024-02-13 00:00:00", None),
        ("01.02.2024", "13.02.2024", None),
        ("2/1/2024 00:00", "2/13/2024 00:00", None),
        ("2024/02/01", "2024/02/13", None),
        ("1 Feb 2024", "13 Feb 2024", None),
        ("01/02/24", "13/02/24", "%d/%m/%y"),
        ("20240201", "20240213", "%Y%m%d"),
    ],
)
def test_dates(read, tiny_blocks, first, second, date_format):
    text = "x,day\n" + f"123411,{first}\n" * 40 + f"1,\n1,{second}\n"
    events = read(text, date_format=date_format)
    expected = np.array(["2024-02-01", "NaT", "2024-02-13"], "M8[ns]")
    assert_array_equal(events.day.values[-3:], expected, strict=True)
    assert events.feature.values.tolist() == ["x"]


@pytest.mark.parametrize("days", ["01/02/2024", "01/02/24", "2024-02-01\n2,2024-02-31"])
def test_doubtful_dates_are_refused_only_when_read(tmp_path, days):
    (tmp_path / "a.csv").write_text(f"x,day\n1,{days}\n")
    events = dq.open_events(tmp_path)
    assert events.features.values[0] == 1
    with pytest.raises(TableError, match=r"'day' in \S+a\.csv.*date_format="):
        events.day.compute()


def test_files_may_spell_their_headers_differently(tmp_path):
    (tmp_path / "a.csv").write_text('pt,"a""; b",Class\n1,2,007\n')
    (tmp_path / "b.csv").write_text('class;"A""; B"; PT \nx;4;3,5\n')
    events = dq.open_events(tmp_path, features=["Pt", 'a"; b'], label="CLASS")
    assert_array_equal(events.features, [[1, 2], [3.5, 4]])
    assert events.label.values.tolist() == ["007", "x"]


@pytest.mark.parametrize("suffix", ["gz", "zst"])
def test_compressed_files(tmp_path, suffix):
    path = tmp_path / f"a.csv.{suffix}"
    with pa.output_stream(path) as stream:
        stream.write(b"x,y\n" + b"".join(b"%d,1\n" % row for row in range(20_000)))
    assert_array_equal(dq.open_events(path).features[:, 0], range(20_000))
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(TableError, match=rf"a\.csv\.{suffix}.*truncated"):
        dq.open_events(path)


@pytest.mark.parametrize(
    "option", [{"delimiter": "::"}, {"decimal": ";"}, {"header": 0}, {"skip_rows": -1}]
)
def test_bad_options(read, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))}= must be"):
        read(CLEAN, **option)


def test_a_far_date_spoils_only_its_own_column(tmp_path):
    (tmp_path / "a.csv").write_text("x,until\n1.5,2027-01-01\n2.5,9999-12-31\n")
    assert dq.open_events(tmp_path / "a.csv").features.values.tolist() == [[1.5], [2.5]]
