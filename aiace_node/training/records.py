"""Cases before they are read, wherever they are kept, and their split by patient."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from aiace_node.errors import InputError
from aiace_node.geometry.image import Image
from aiace_node.models.manifest import EXTERNAL
from aiace_node.training.cases import CT, Case, find_cases, nifti_files, read_mask, read_nifti

_COMMON_SHARE = 0.25
_FAT_HU = -30


@dataclass(frozen=True)
class Record:
    name: str
    patient: str
    read_ct: Callable[[], Image]
    masks: Mapping[str, Callable[[Image], Image]]
    """By structure name; given the CT, each reads its mask."""

    def read(self, names: Collection[str] | None = None) -> Case:
        """With the structures among `names`, spelt as they are there; by default, with all."""
        ct, readers = self.read_ct(), {name.casefold(): read for name, read in self.masks.items()}
        wanted = [n for n in (self.masks if names is None else names) if n.casefold() in readers]
        return Case(self.name, ct, {name: readers[name.casefold()](ct) for name in wanted})

    @property
    def mark(self) -> str:
        """Recognises a patient again, yet is too short to identify one when a model is shared."""
        return hashlib.sha256(self.patient.casefold().encode()).hexdigest()[:5]


def nifti_records(folder: Path) -> list[Record]:
    """Each case's folder is taken for one patient."""
    cases = find_cases(folder)
    names = [case.resolve().name for case in cases]
    if len(set(names)) < len(names):
        names = [str(case.relative_to(folder)) for case in cases]
    return list(map(_nifti_record, cases, names))


def common_structures(records: Sequence[Record]) -> list[str]:
    """Those in a quarter of the cases or more, which leaves out one patient's planning aids."""
    spellings = Counter(name for record in records for name in record.masks)
    counts = Counter(name.casefold() for name in spellings.elements())
    usual = {name.casefold(): name for name, _ in reversed(spellings.most_common())}
    usual.pop(EXTERNAL.casefold(), None)
    return sorted(
        name for key, name in usual.items() if counts[key] >= _COMMON_SHARE * len(records)
    )


def for_training(records: Sequence[Record], held_out: float, seen: Collection[str]) -> list[Record]:
    """All but a share of the patients. Those whom the model has `seen` are no use held out."""
    marks = {record.mark for record in records}
    count = min(round(held_out * len(marks)), len(marks) - 1)
    left_out = sorted(marks - set(seen))[:count]
    return [record for record in records if record.mark not in left_out]


def unseen(records: Sequence[Record], seen: Collection[str]) -> list[Record]:
    fresh = [record for record in records if record.mark not in seen]
    if not fresh:
        raise InputError("the models were trained on all of these patients; give other cases")
    return fresh


def nifti_masks(files: Mapping[str, Path]) -> dict[str, Callable[[Image], Image]]:
    def reader(path: Path) -> Callable[[Image], Image]:
        return lambda ct: read_mask(path, ct.grid)

    return {name: reader(path) for name, path in files.items() if name != CT}


def _nifti_record(folder: Path, name: str) -> Record:
    files = nifti_files(folder)

    def read_ct() -> Image:
        ct = read_nifti(files[CT])
        if ct.voxels.min() > _FAT_HU:
            raise InputError(f"{files[CT]}: it has neither air nor fat, so it is not in HU")
        return ct

    return Record(name, name, read_ct, nifti_masks(files))
