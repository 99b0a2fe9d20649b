"""Structure templates: which of a model's structures are sent, and as what."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from aiace_node.geometry.structure import Code, Structure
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


class Entry(Table):
    """One structure to send. What is not set is the standard for the model's structure."""

    source: str | None = None
    """The model's name for it, where that differs."""
    color: Annotated[tuple[Channel, Channel, Channel], BeforeValidator(_read_color)] | None = None
    roi_type: RoiType | None = None
    code: CodeEntry | None = None


def _side(name: str) -> str | None:
    words = set(re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
    words = {word.lower() for word in words}
    left, right = words & {"l", "lt", "left"}, words & {"r", "rt", "right"}
    return None if bool(left) == bool(right) else "left" if left else "right"


def _check_names(template: dict[str, Entry]) -> dict[str, Entry]:
    seen: dict[str, str] = {}
    for name, entry in template.items():
        if (first := seen.setdefault(name.lower(), name)) != name:
            raise ValueError(f"{first} and {name} are one name to a planning system; rename one")
        if {_side(name), _side(entry.source or name)} == {"left", "right"}:
            raise ValueError(f"{name} is drawn from {entry.source}, which swaps left and right")
    return template


Template = Annotated[dict[ShortText, Entry], AfterValidator(_check_names)]
"""Entries by the name that is sent, in the order in which they are sent. Empty sends them all."""


def apply_template(template: Template, structures: Sequence[Structure]) -> list[Structure]:
    """The model's structures as they are to be written. Contours pass through untouched."""
    drawn = {structure.name: structure for structure in structures}
    entries = template or dict.fromkeys(drawn, Entry())
    return [_dress(drawn[entry.source or name], name, entry) for name, entry in entries.items()]


def _dress(structure: Structure, name: str, entry: Entry) -> Structure:
    color, roi_type, code = standard_look(structure.name)
    return replace(
        structure,
        name=name,
        color=entry.color or color,
        roi_type=entry.roi_type or roi_type,
        code=Code(**entry.code.model_dump()) if entry.code else code,
    )


def template_mistakes(template: Template, drawn: Collection[str]) -> Iterator[str]:
    """`key: cause` for whatever stops `template` from being applied to a model's structures."""
    for name, entry in template.items():
        if (source := entry.source or name) not in drawn:
            key = f"structures.{name}.source" if entry.source else f"structures.{name}"
            yield f"{key}: the model draws no {source!r}; {suggest(source, drawn)}"
    for name in () if template else drawn:
        if not re.fullmatch(_NAME, name):
            yield f"structures: the model's {name!r} needs a name of at most 16 ASCII characters"
