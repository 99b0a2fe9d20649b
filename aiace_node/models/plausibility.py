"""Could these organs be this patient's? Doubts become remarks; the impossible holds the job."""

from collections.abc import Mapping
from dataclasses import dataclass

from aiace_node.geometry.image import Floats, Grid, Image
from aiace_node.geometry.measure import centre_mm, volume_cc
from aiace_node.geometry.sides import side_pairs
from aiace_node.models.manifest import Label, Relation, SegmentationManifest

_SPECK = 0.2
"""Below this share of the training contours' 5th percentile, a drawing is not the organ."""
_SMALL, _LARGE = 0.6, 1.6
_WRONG_WAY = {"x": "to the left of", "y": "behind", "z": "above"}


@dataclass(frozen=True)
class Verdict:
    found: dict[str, Image]
    remarks: dict[str, str]
    """By organ; short enough for an ROI's description."""
    holds: list[str]


def judge(
    fields: Mapping[str, Image | None], grid: Grid, manifest: SegmentationManifest
) -> Verdict:
    masks, remarks, usual = {}, {}, []
    for label in manifest.labels:
        field = fields[label.name]
        mask = field and Image(field.voxels > 0, field.grid)
        if mask is None or (size_cc := volume_cc(mask)) < _SPECK * label.volume_cc[0]:
            remarks[label.name] = "Not found"
            continue
        masks[label.name] = mask
        odd_size = _size_remark(size_cc, label)
        if not odd_size:
            usual.append(label.name)
        if remark := "; ".join(filter(None, [odd_size, cut_off_remark(mask, grid)])):
            remarks[label.name] = remark

    holds = []
    if 2 * len(usual) <= len(manifest.labels):
        holds.append(
            f"Only {len(usual)} of the model's {len(manifest.labels)} organs were found at a "
            f"plausible size ({', '.join(usual) or 'none'}). This may be another body region, or "
            "the patient position typed at the scanner may be wrong, which swaps left and right."
        )
    # Whatever the training contours said: their sides may have been swapped too.
    sides = [
        Relation(first=right, second=left, axis="x") for right, left in side_pairs(list(masks))
    ]
    relations = tuple(dict.fromkeys([*sides, *manifest.relations]))
    holds += anatomy_holds({name: centre_mm(mask) for name, mask in masks.items()}, relations)
    return Verdict({name: f for name, f in fields.items() if f and name in masks}, remarks, holds)


def cut_off_remark(mask: Image, grid: Grid) -> str:
    drawn_mm = mask.grid.z_mm[mask.voxels.any(axis=(1, 2))]
    ends = [end for end, i in (("lowest", 0), ("highest", -1)) if drawn_mm[i] == grid.z_mm[i]]
    return f"Reaches the {' and '.join(ends)} slice" if ends else ""


def _size_remark(size_cc: float, label: Label) -> str:
    if size_cc < _SMALL * label.volume_cc[0]:
        return f"Too small? {size_cc:.1f} cc"
    if size_cc > _LARGE * label.volume_cc[1]:
        return f"Too large? {size_cc:.0f} cc"
    return ""


def anatomy_holds(centres_mm: Mapping[str, Floats], relations: tuple[Relation, ...]) -> list[str]:
    centres = {name: dict(zip("xyz", centre, strict=True)) for name, centre in centres_mm.items()}
    broken = [
        f"{r.first} lies {_WRONG_WAY[r.axis]} {r.second}"
        for r in relations
        if {r.first, r.second} <= centres.keys()
        and centres[r.first][r.axis] > centres[r.second][r.axis]
    ]
    if not broken:
        return []
    return [
        f"Impossible anatomy: {'; '.join(broken[:3])}. The patient position typed at the "
        "scanner may be wrong, which swaps left and right."
    ]
