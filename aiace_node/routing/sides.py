"""Which side of the patient a structure's name speaks of."""

import re
from typing import Literal

Side = Literal["left", "right"]

_WORDS: dict[str, Side] = {
    **dict.fromkeys(("l", "lt", "lft", "left"), "left"),
    **dict.fromkeys(("r", "rt", "rgt", "right"), "right"),
}


def side_of(name: str) -> Side | None:
    """`Parotid_L`, `PAROTID_LT` and `LeftParotid` are left; `VB_L1` and `Lens` have no side."""
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name)
    sides = {_WORDS[word.lower()] for word in words if word.lower() in _WORDS}
    return sides.pop() if len(sides) == 1 else None
