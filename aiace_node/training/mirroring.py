"""Whether a mirrored patient is a fair example, and what each label is called in one."""

import re

from aiace_node.models.manifest import SegmentationManifest

_PAIRS = {"l": "r", "lt": "rt", "left": "right"}
_OTHER = _PAIRS | {right: left for left, right in _PAIRS.items()}


def mirror_order(manifest: SegmentationManifest) -> list[int] | None:
    """Each label's place in a mirrored patient; None where a mirror image would mislead.

    That is so when an organ lies to one side and has no twin, as the liver does.
    """
    names = [_words(label.name) for label in manifest.labels]
    twins = [[_OTHER.get(word, word) for word in name] for name in names]
    if not all(twin in names for twin in twins):
        return None
    for relation in manifest.relations:
        pair = _words(relation.first) + _words(relation.second)
        if relation.axis == "x" and not _OTHER.keys() & pair:
            return None
    return [names.index(twin) for twin in twins]


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name)]
