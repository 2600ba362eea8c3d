from fractions import Fraction
from math import ceil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.api.decoding import decode
from moorage.api.pod import Resources
from moorage.api.quantity import LARGEST, format_quantity, parse_quantity

seeded = settings(derandomize=True, deadline=None, database=None)
UNITS = {"": 1, "n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000), "k": 1000, "e2": 100}
UNITS |= {"M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


@pytest.mark.parametrize(
    ("written", "milli"),
    [
        ("0.1", 100),
        (0.1, 100),
        (".5", 500),
        ("1.5Gi", 1536 * 2**20 * 1000),
        ("100u", 1),
        ("+1k", 10**6),
        (" 1 ", 1000),
        (None, 0),
        ("400m", 400),
        ("129e6", 129 * 10**9),
        (1e-05, 1),
        ("1E", 10**21),
        ("10E", 10**22),
        ("9Ei", (2**63 - 1) * 1000),
        ("1e999", LARGEST),
        ("9" * 5000, LARGEST),
        ("0" * 5000 + "1", 1000),
        ("1." + "0" * 5000 + "1", 1001),
        ("1e-2000000000", 1),
        ("1e4294967298", 100_000),
        ("Gi", 0),
        ("-0", 0),
    ],
    ids=lambda value: str(value)[:24],
)
def test_good_quantities(written, milli):
    assert parse_quantity(written) == milli


@pytest.mark.parametrize(
    "written", ["1K", "1GB", "1gi", "1 Gi", "", " ", "Ei", "1,5", "-1", "1e" + "9" * 19, True, [1], "1\n"]
)
def test_bad_quantities(written):
    with pytest.raises(ValueError, match=r"quantity|negative"):
        parse_quantity(written)


@seeded
@given(st.integers(0, 10**6), st.text("0123456789", min_size=1, max_size=12), st.sampled_from(sorted(UNITS)))
def test_the_value_is_exact_and_rounded_up(whole, fraction, unit):
    assert parse_quantity(f"{whole}.{fraction}{unit}") == ceil(Fraction(f"{whole}.{fraction}") * UNITS[unit] * 1000)


@seeded
@given(st.integers(0, 10**6), st.sampled_from([1, 1000, 1000 * 2**20, 10**12]))
def test_formatting_loses_nothing(count, unit):
    assert parse_quantity(format_quantity(count * unit)) == count * unit


@seeded
@given(st.text("0123456789.+-eEinumkKMG ", max_size=12) | st.floats() | st.integers())
def test_anything_is_a_quantity_or_a_value_error(written):
    try:
        milli = parse_quantity(written)
    except ValueError as error:
        assert str(written).strip() in str(error)
    else:
        assert 0 <= milli <= LARGEST


@pytest.mark.parametrize("wrong", ["true", "[1]", '{"a": 1}'])
def test_a_list_of_resources_is_refused_though_one_like_it_was_read(wrong):
    assert decode(b'{"requests": {"cpu": 1}}', Resources).requests == {"cpu": 1000}
    with pytest.raises(ValueError, match="cpu: expected a quantity"):
        decode(b'{"requests": {"cpu": %b}}' % wrong.encode(), Resources)
