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
    sides = {_WORDS[word] for word in _words(name) if word in _WORDS}
    return sides.pop() if len(sides) == 1 else None


def without_side(name: str) -> str:
    """The same for both names of a pair."""
    return " ".join(word for word in _words(name) if word not in _WORDS)


def _words(name: str) -> list[str]:
    humps = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"
    return [word.lower() for word in re.split(rf"[\W_]+|{humps}", name) if word]
