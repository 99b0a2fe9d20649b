"""Which side of the patient a structure's name speaks of."""

import re
from collections.abc import Collection
from itertools import product
from typing import Literal

Side = Literal["left", "right"]

_WORDS: dict[str, Side] = {
    **dict.fromkeys(("l", "lt", "lft", "left"), "left"),
    **dict.fromkeys(("r", "rt", "rgt", "right"), "right"),
}
_SPELLINGS = (
    *(("l", "r"), ("lt", "rt"), ("left", "right"), ("li", "re"), ("links", "rechts")),
    *(("gauche", "droit"), ("gauche", "droite"), ("sin", "dx"), ("sx", "dx")),
)
"""Too short, or too like other words, to tell a side by, unless the twin is there as well."""


def side_of(name: str) -> Side | None:
    """`Parotid_L`, `PAROTID_LT` and `LeftParotid` are left; `VB_L1` and `Lens` have no side."""
    sides = {_WORDS[word] for word in _words(name) if word in _WORDS}
    return sides.pop() if len(sides) == 1 else None


def side_pairs(names: Collection[str]) -> list[tuple[str, str]]:
    """(right, left): names that differ only in their side, even where that is no word apart."""
    by_spelling = {name.lower(): name for name in names}
    lefts = [name for name in names if side_of(name) == "left"]
    rights = [name for name in names if side_of(name) == "right"]
    pairs = {(a, b) for a, b in product(rights, lefts) if _without_side(a) == _without_side(b)}
    for (spelling, name), (left, right) in product(by_spelling.items(), _SPELLINGS):
        twins = (re.sub(pattern, right, spelling) for pattern in (f"^{left}", f"{left}$"))
        pairs |= {(by_spelling[t], name) for t in twins if t != spelling and t in by_spelling}
    return sorted(pairs)


def _without_side(name: str) -> str:
    return " ".join(word for word in _words(name) if word not in _WORDS)


def _words(name: str) -> list[str]:
    humps = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"
    return [word.lower() for word in re.split(rf"[\W_]+|{humps}", name) if word]
