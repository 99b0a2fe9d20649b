"""Files as a bad disk, a bad network or a bad writer might leave them."""

from hypothesis import strategies as st

_PATCHES = st.binary(min_size=1, max_size=4) | st.sampled_from(
    [b"\xff\xff\xff\xff", b"\xfe\xff\x00\xe0", b"\\", b"nan", b"1e999", b"\x1b$B", b"    ", b"SQ"]
)


@st.composite
def damaged(draw, data):
    result = bytearray(data)
    for at, patch in draw(
        st.lists(st.tuples(st.integers(128, len(data) - 1), _PATCHES), max_size=4)
    ):
        result[at : at + len(patch)] = patch
    return bytes(result[: draw(st.just(len(result)) | st.integers(0, len(result)))])
