"""The colour, ROI type and code that a structure gets unless its rule says otherwise.

Names and FMA identifiers are those of the AAPM TG-263 worksheet of 2017-08-15. That gives External
none, so it has DICOM's own code (CID 9507).
"""

import colorsys
import zlib
from typing import NamedTuple

from aiace_node.geometry.structure import Code


class Look(NamedTuple):
    color: tuple[int, int, int]
    roi_type: str
    code: Code | None


def _organ(color: tuple[int, int, int], fma_id: int, meaning: str) -> Look:
    return Look(color, "ORGAN", Code(str(fma_id), "FMA", meaning))


# Red is left for targets, and the two sides of a pair differ, so that a swap shows.
_STANDARD = {
    "External": Look((0, 200, 0), "EXTERNAL", Code("130067", "DCM", "Patient Anatomy Model")),
    "Bone_Mandible": _organ((255, 215, 0), 52748, "Mandible"),
    "Brainstem": _organ((200, 110, 255), 79876, "Brainstem"),
    "Esophagus": _organ((210, 160, 110), 7131, "Esophagus"),
    "Larynx": _organ((255, 130, 190), 55097, "Larynx"),
    "Parotid_L": _organ((255, 140, 0), 59798, "Left parotid gland"),
    "Parotid_R": _organ((60, 150, 255), 59797, "Right parotid gland"),
    "SpinalCord": _organ((0, 230, 230), 7647, "Spinal cord"),
}


def standard_look(name: str) -> Look:
    """Other names get no code, and a colour that is the same for every patient."""
    if name in _STANDARD:
        return _STANDARD[name]
    hue = 0.08 + 0.82 * zlib.crc32(name.encode()) / 2**32
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.75, 1))
    return Look((red, green, blue), "ORGAN", None)
