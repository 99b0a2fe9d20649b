import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from aiace_node.dicom.decimals import format_contours


def texts_of(values, z_mm=0.0):
    (text,) = format_contours([np.array([values, values]).T], [z_mm])
    return text.split(b"\\")


def test_layout():
    polygons = [np.array([(1.5, -0.25), (100, 0)]), np.array([(1 / 3, -0.0001 / 3)])]
    assert format_contours(polygons, [-3, 2.5]) == [b"1.5\\-0.25\\-3\\100\\0\\-3", b"0.333\\0\\2.5"]


@given(st.lists(st.floats(-1e5, 1e5), min_size=1), st.floats(-1e5, 1e5))
def test_any_coordinate_fits_and_stays_within_a_micrometre(values, z_mm):
    texts = texts_of(values, z_mm)
    assert max(map(len, texts)) <= 16
    assert np.abs(np.array(texts[::3], float) - values).max() < 0.00051
    assert abs(float(texts[2]) - z_mm) < 1e-8


@given(st.lists(st.from_regex(r"-?[0-9]{1,4}\.[0-9]{1,14}", fullmatch=True), min_size=1))
def test_what_was_read_from_a_decimal_string_is_written_exactly(strings):
    values = [float(string[:16]) for string in strings]
    assert [float(text) for text in texts_of(values)[::3]] == values
