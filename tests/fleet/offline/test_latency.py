"""The CSV matrix of round trips, however it was saved."""

import random

import pytest

from moorage.api.errors import InputError
from moorage.fleet.offline.latency import read_latency

PLAIN = "from,eu,us\neu,0.5,80.25\nus,81,2\n"
MATRIX = {("eu", "eu"): 0.5, ("eu", "us"): 80.25, ("us", "eu"): 81, ("us", "us"): 2}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(*contents):
        paths = [tmp_path / f"rtt{number or ''}.csv" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_latency(path.name for path in paths)

    return read


SAME = {
    "plain": PLAIN,
    "a byte order mark and CRLF": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "a spreadsheet's sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "quoted decimal commas": 'from,eu,us\neu,"0,5","80,25"\nus,81,2',
    "spaces around cells": 'from , eu, "us"\n eu , 0.5, 80.25 \nus, 81, 2',
    "an empty corner": PLAIN.removeprefix("from"),
    "a header behind a hash": "# " + PLAIN,
    "a title and a note": f"Round trips, median\nYear,2025\n\n{PLAIN}\nMeasured with ping\n",
    "a row commented out": PLAIN + "# us,1,1\n",
    "empty rows and columns all round": ",,,,\n,from,eu,us,\n,eu,0.5,80.25,\n,,,,\n,us,81,2,\n",
    "units in the cells": "from,eu,us\neu,0.5 ms,80.25ms\nus,81 ms,2 ms",
    "a row of units": "from,eu,us\n,ms,ms\neu,0.5,80.25\nus,81,2",
    "a column of remarks": "from,eu,us,Remarks\neu,0.5,80.25,checked\nus,81,2",
    "the origins in the last column": "us,eu,from\n80.25,0.5,eu\n2,81,us",
    "the header repeated": "from,eu,us\neu,0.5,80.25\nfrom,eu,us\nus,81,2",
    "exponents": "from,eu,us\neu,5E-01,8.025e+01\nus,81,2",
}


@pytest.mark.parametrize("content", SAME.values(), ids=list(SAME))
def test_an_ordinary_file_reads_like_a_clean_one(read, content):
    assert read(content) == MATRIX


@pytest.mark.parametrize("blank", ["", "-", "N/A", "#N/A", "NaN"])
def test_what_was_not_measured_is_unknown_and_not_zero(read, blank):
    assert read(f"from,eu,us\neu,1,{blank}\n") == {("eu", "eu"): 1}


def test_a_triangle_may_have_short_rows(read):
    assert read("from,a,b,c\nb,5\nc,6,7\n") == {("b", "a"): 5, ("c", "a"): 6, ("c", "b"): 7}


def test_a_later_file_wins(read):
    assert read(PLAIN, "from,us\neu,70\n") == MATRIX | {("eu", "us"): 70}


REFUSED = {
    "a word": ("from,eu,us\n\neu,1,slow\nus,2,3", "rtt.csv: row 3, column 3 (eu to us): 'slow' is not a number"),
    "a negative number": ("from,eu,us\neu,1,-4", "row 2, column 3 (eu to us): '-4' is not a number"),
    "infinity": ("from,eu,us\neu,inf,4", "row 2, column 2 (eu to eu): 'inf' is not a number"),
    "seconds": ("from,eu,us\neu,1,0.08 s", "'0.08 s' is not a number of milliseconds"),
    "a comma that may mean thousands": ("from;eu;us\neu;1;1,234", "row 2, column 3 (eu to us): the comma in '1,234'"),
    "both decimal marks": ("from;eu;us\neu;0,5;1.234", "row 2, column 2 (eu to eu): the comma in '0,5'"),
    "a cell too many": ("from,eu,us\neu,0,5,80", "row 2, column 4: '80' has no region above it in row 1"),
    "a cell too few": ("from,a,b,c,d\na,1,2,3\nb,1,2,3,4", "row 2, column 5: the row of a ends before the header"),
    "a row without its region": ("from,eu,us\neu,1,2\n,3,4", "row 3, column 1: expected the row's region"),
    "no column of regions": ("eu,us\n1,2\n3,4", "row 2, column 1: expected the row's region, got '1'"),
    "two values for a pair": (PLAIN + "eu,0.5,90", "row 4, column 3 (eu to us): is 90 ms here, and 80.25 ms earlier"),
    "a list of pairs": ("from,to,ms\neu,us,80", "rtt.csv: row 1: this is a list of pairs"),
    "no header": ("eu,1,80\nus,80,1", "rtt.csv: expected a matrix"),
    "only a header": ("from,eu,us\n", "rtt.csv: expected a matrix"),
    "nothing": ("", "rtt.csv: expected a matrix"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=list(REFUSED))
def test_a_doubtful_file_is_refused(read, content, message):
    with pytest.raises(InputError) as refusal:
        read(content)

    assert message in str(refusal.value)


@pytest.mark.parametrize("seed", range(20))
def test_any_matrix_survives_being_saved(read, seed):
    rng = random.Random(seed)
    regions = [f"region-{number}" for number in range(rng.randint(1, 6))]
    matrix = {(a, b): rng.randrange(40_000) / 100 for a in regions for b in regions}
    delimiter, mark = rng.choice([",.", ";.", ";,", "\t.", "\t,"])
    rows = [[a, *(str(matrix[a, b]).replace(".", mark) for b in regions)] for a in rng.sample(regions, len(regions))]

    assert read("\n".join(map(delimiter.join, [["", *regions], *rows]))) == matrix
