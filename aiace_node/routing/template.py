"""Structure templates: which structures are sent, made from what, and under what name."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from aiace_node.geometry.image import Grid
from aiace_node.geometry.sides import Side, side_of
from aiace_node.geometry.structure import Code, Structure
from aiace_node.models.lineup import unqualified
from aiace_node.routing.recipes import Recipe
from aiace_node.routing.tg263 import standard_look
from aiace_node.toml_file import Table, suggest

# Printable ASCII without the backslash survives every character set that a CT can bring.
_NAME = r"[ -\[\]-~]{1,16}"
_TEXT = r"[ -\[\]-~]{1,64}"


def _limited(pattern: str, length: int) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} must be 1 to {length} ASCII characters, with no backslash")
        return text

    return AfterValidator(check)


def _read_color(color: Any) -> Any:
    if isinstance(color, str) and re.fullmatch("#[0-9A-Fa-f]{6}", color):
        return tuple(bytes.fromhex(color[1:]))
    if not isinstance(color, list | tuple) or len(color) != 3:
        raise ValueError(f'{color!r} is not a colour; write "#ff8000" or [255, 128, 0]')
    return color


ShortText = Annotated[str, _limited(_NAME, 16)]
Channel = Annotated[int, Field(ge=0, le=255, strict=True)]
RoiType = Literal[
    "ORGAN", "EXTERNAL", "AVOIDANCE", "CONTROL", "GTV", "CTV", "PTV", "CAVITY", "CONTRAST_AGENT",
    "BOLUS", "SUPPORT", "FIXATION", "DOSE_REGION", "TREATED_VOLUME", "IRRAD_VOLUME",
]  # fmt: skip


class CodeEntry(Table):
    value: ShortText
    scheme: ShortText
    meaning: Annotated[str, _limited(_TEXT, 64)]


class Entry(Recipe):
    """One structure. What is not set is the standard for its name, or for its source."""

    color: Annotated[tuple[Channel, Channel, Channel], BeforeValidator(_read_color)] | None = None
    roi_type: RoiType | None = None
    code: CodeEntry | None = None
    send: bool = True
    """False for one that is only a step towards another."""


def _check_names(template: dict[str, Entry]) -> dict[str, Entry]:
    seen: dict[str, str] = {}
    sides: dict[str, set[Side | None]] = {}
    for name, entry in template.items():
        if (first := seen.setdefault(name.lower(), name)) != name:
            raise ValueError(f"{first} and {name} are one name to a planning system; rename one")
        for other in {*entry.starts(name), *entry.subtract} & template.keys() - {name, *sides}:
            raise ValueError(f"{name} is made from {other}, so must come after it")
        starts = entry.starts(name)
        inherited = {s for start in starts for s in sides.get(start, {side_of(unqualified(start))})}
        if (own := side_of(name)) and inherited - {own, None}:
            cause = f"{name} is drawn from {' and '.join(starts)}"
            raise ValueError(f"{cause}, which swaps left and right")
        sides[name] = {own} if own else inherited
    if template and not any(entry.send for entry in template.values()):
        raise ValueError("every structure has send = false")
    return template


Template = Annotated[dict[ShortText, Entry], AfterValidator(_check_names)]
"""Entries by the name that is sent, in the order in which they are sent. Empty sends them all."""


def apply_template(
    template: Template, structures: Sequence[Structure], grid: Grid
) -> list[Structure]:
    """The structures as they are to be written. Contours that are not derived pass untouched."""
    known = {structure.name: structure for structure in structures}
    entries = template or dict.fromkeys(known, Entry())
    lacking = {s.name: f"{s.name} was not found" for s in structures if not s.contours}
    for name, entry in entries.items():
        known[name] = _dress(_make(name, entry, known, lacking, grid), name, entry)
    return [known[name] for name, entry in entries.items() if entry.send]


def follow_edits(
    template: Template, structures: Sequence[Structure], edited: Collection[str], grid: Grid
) -> list[Structure]:
    """A reviewed set, with the derived structures made again wherever their inputs have changed.

    `edited` includes those that were removed. One that somebody has edited keeps its contours.
    """
    known = {structure.name: structure for structure in structures}
    sent_as = _renamed(template)
    known = {source: known[name] for source, name in sent_as.items() if name in known} | known
    changed = {*edited, *(source for source, name in sent_as.items() if name in edited)}
    lacking = {name: f"{name} was removed" for name in changed if name not in known}
    lacking |= {name: f"{name} is empty" for name, s in known.items() if not s.contours}
    for name, entry in template.items():
        inputs = entry.inputs(name)
        stale = entry.is_derived and name in known and not changed.isdisjoint(inputs)
        if name in edited or (entry.send and not stale):
            continue
        if not changed.isdisjoint(inputs):
            changed.add(name)
        # The set holds neither what was never sent, nor what a structure was before its recipe.
        at_hand = name not in inputs and all(other in known or other in lacking for other in inputs)
        if at_hand and (name not in known or known[name].algorithm == "AUTOMATIC"):
            made = _make(name, entry, known, lacking, grid)
            known[name] = replace(
                known.get(name, made), contours=made.contours, description=made.description
            )
        elif entry.send:
            known[name] = replace(known[name], description="Out of date: its inputs were edited")
    return [known[structure.name] for structure in structures]


def made_from(template: Template, name: str) -> list[str]:
    """The structures, as they are named in the set, that a derived one is made from."""
    if name not in template or not template[name].is_derived:
        return []
    sent_as = _renamed(template)
    direct = [sent_as.get(other, other) for other in template[name].inputs(name) if other != name]
    return [*direct, *(further for other in direct for further in made_from(template, other))]


def _renamed(template: Template) -> dict[str, str]:
    """By its source, the name of each structure that is only a copy."""
    return {e.source: name for name, e in template.items() if e.source and not e.is_derived}


def followers(template: Template) -> list[str]:
    """The derived structures that start from others which are sent, and so share their edits."""
    sent = {name: entry for name, entry in template.items() if entry.send}
    seen = {*sent, *_renamed(sent)}
    names = []
    for name, entry in template.items():
        if (
            entry.is_derived
            and seen.issuperset(entry.starts(name))
            and name not in entry.starts(name)
        ):
            seen.add(name)
            names.append(name)
    return [name for name in names if name in sent]


def _make(
    name: str, entry: Entry, known: Mapping[str, Structure], lacking: dict[str, str], grid: Grid
) -> Structure:
    """Where an input is in `lacking`, the result is empty, and joins it with the same reason."""
    inputs = entry.inputs(name)
    reason = next((lacking[other] for other in inputs if other in lacking), None)
    if reason:
        lacking[name] = reason
        if entry.is_derived or inputs[0] not in known:
            return Structure(name, {}, description=f"Not made: {reason}")
    else:
        lacking.pop(name, None)
    if not entry.is_derived:
        return known[inputs[0]]
    contours = entry.make(name, {other: known[other].contours for other in inputs}, grid)
    return Structure(name, contours, description=entry.describe(name) if contours else "Empty")


def _dress(structure: Structure, name: str, entry: Entry) -> Structure:
    own = standard_look(name)
    color, roi_type, code = own if own.code else standard_look(unqualified(structure.name))
    return replace(
        structure,
        name=name,
        color=entry.color or color,
        roi_type=entry.roi_type or roi_type,
        code=Code(**entry.code.model_dump()) if entry.code else code,
    )


def template_mistakes(template: Template, drawn: Collection[str]) -> Iterator[str]:
    """`key: cause` for whatever stops `template` from being applied to the models' structures."""
    for name, entry in template.items():
        for other in entry.inputs(name):
            if other in drawn or (other in template and other != name):
                continue
            keys = ("source", "union", "intersection", "subtract")
            key = next((f".{k}" for k in keys if other in _as_names(getattr(entry, k))), "")
            yield f"structures.{name}{key}: {_unknown(other, drawn)}"
    clashes = {unqualified(name).lower(): unqualified(name) for name in drawn if "/" in name}
    for name in () if template else clashes.values():
        yield f"structures: {_unknown(name, drawn)} in a list of the structures to send"
    for name in () if template else drawn:
        if "/" not in name and not re.fullmatch(_NAME, name):
            yield f"structures: the model's {name!r} needs a name of at most 16 ASCII characters"


def _as_names(value: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value or ()


def _unknown(name: str, drawn: Collection[str]) -> str:
    rivals = [d for d in drawn if "/" in d and unqualified(d).lower() == name.lower()]
    if rivals:
        return f"more than one model draws {name!r}; name {' or '.join(map(repr, rivals))}"
    return f"the model draws no {name!r}; {suggest(name, drawn)}"
