"""Which returned structure is which automatic one: exactly, ignoring case, then by alias."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from aiace_node.dicom.rtstruct_read import COPY_SUFFIX

Aliases = Mapping[str, Sequence[str]]


class Match(NamedTuple):
    organ: str
    """Unique among a pair's matches, even ignoring case."""
    automatic: int | None
    returned: tuple[int, ...]
    ambiguous: bool = False


def organ_name(name: str, aliases: Aliases) -> str:
    for organ, others in aliases.items():
        if name.casefold() in (other.casefold() for other in (organ, *others)):
            return organ
    return name


def match_names(automatic: Sequence[str], returned: Sequence[str], aliases: Aliases) -> list[Match]:
    """Every index of either list is in at least one match."""

    def organ_key(name: str) -> str:
        return organ_name(name, aliases).casefold()

    found: dict[int, list[int]] = {}
    contested: set[int] = set()
    free = list(range(len(returned)))
    keys: list[Callable[[str], str]] = [str, str.casefold, organ_key]
    for key in keys:
        ours = {i: key(name) for i, name in enumerate(automatic) if i not in found}
        theirs = {j: key(returned[j]) for j in free}
        for i, wanted in ours.items():
            if candidates := [j for j, name in theirs.items() if name == wanted]:
                found[i] = candidates
                if list(ours.values()).count(wanted) > 1:
                    contested.add(i)
                free = [j for j in free if j not in candidates]

    copies = {j: organ_key(COPY_SUFFIX.sub("", returned[j])) for j in free}
    matches = []
    for i, name in enumerate(automatic):
        its_copies = [
            j for j in free if copies[j] == organ_key(name) and COPY_SUFFIX.search(returned[j])
        ]
        candidates = found.get(i, []) + its_copies
        ambiguous = len(candidates) > 1 or bool(its_copies) or i in contested
        matches.append(Match(organ_name(name, aliases), i, tuple(candidates), ambiguous))
    taken = {j for match in matches for j in match.returned}
    matches += [Match(organ_name(returned[j], aliases), None, (j,)) for j in free if j not in taken]
    return _told_apart(matches)


def _told_apart(matches: list[Match]) -> list[Match]:
    """A second structure with one organ's name must not count as that organ again."""
    seen: set[str] = set()
    distinct = []
    for match in matches:
        organ, number = match.organ, 1
        while organ.casefold() in seen:
            number += 1
            organ = f"{match.organ} #{number}"
        seen.add(organ.casefold())
        distinct.append(match._replace(organ=organ))
    return distinct
