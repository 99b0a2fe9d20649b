"""Whether a mirrored patient is a fair example, and what each label is called in one."""

from aiace_node.geometry.sides import side_of, side_pairs
from aiace_node.models.manifest import SegmentationManifest


def mirror_order(manifest: SegmentationManifest) -> list[int] | None:
    """Each label's place in a mirrored patient; None where a mirror image would mislead.

    That is so when an organ lies to one side and has no twin, as the liver does.
    """
    names = [label.name for label in manifest.labels]
    pairs = side_pairs(names)
    twins = dict(pairs) | {left: right for right, left in pairs}
    if len(twins) < 2 * len(pairs) or any(side_of(name) for name in names if name not in twins):
        return None
    if any(r.axis == "x" and not twins.keys() & {r.first, r.second} for r in manifest.relations):
        return None
    return [names.index(twins.get(name, name)) for name in names]
