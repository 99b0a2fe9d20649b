"""Cases as an nnU-Net v2 data set, under pseudonyms."""

import json
import secrets
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from aiace_node.errors import InputError
from aiace_node.geometry.image import Image
from aiace_node.training.cases import write_nifti
from aiace_node.training.records import Record

_FOLDS = 5
_EVEN_MM = 0.2


def export_nnunet(records: Sequence[Record], names: Sequence[str], out: Path) -> list[str]:
    """Write the data set, and say which cases were left out.

    nnU-Net takes a missing label for background, so a case needs every structure. Where two
    overlap, the smaller one keeps the voxel. No file holds a name, an ID, a UID or a date.
    """
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; choose a new folder, such as Dataset501_HeadNeck")
    patients = list({record.patient for record in records})
    secrets.SystemRandom().shuffle(patients)
    scans: Counter[str] = Counter()
    written: dict[str, str] = {}
    notes = []
    for record in sorted(records, key=lambda record: patients.index(record.patient)):
        has = {name.casefold() for name in record.masks}
        if missing := [name for name in names if name.casefold() not in has]:
            notes.append(f"Left out {record.name}: it has no {', '.join(missing)}.")
            continue
        case = record.read(names)
        z_mm = case.ct.grid.z_mm
        if np.abs(z_mm - np.linspace(z_mm[0], z_mm[-1], len(z_mm))).max() > _EVEN_MM:
            notes.append(f"Left out {record.name}: NIfTI cannot hold its uneven slices.")
            continue
        labels = np.zeros(case.ct.grid.shape, np.min_scalar_type(len(names)))
        for name in sorted(names, key=lambda name: -np.count_nonzero(case.masks[name].voxels)):
            labels[case.masks[name].voxels] = names.index(name) + 1
        scans[record.patient] += 1
        pseudonym = f"patient{len(scans):04}_scan{scans[record.patient]}"
        written[pseudonym] = record.patient
        write_nifti(case.ct, out / "imagesTr" / f"{pseudonym}_0000.nii.gz")
        write_nifti(Image(labels, case.ct.grid), out / "labelsTr" / f"{pseudonym}.nii.gz")
    if not written:
        raise InputError("\n".join([*notes, "No case is left; choose fewer with --structure."]))

    dataset = {
        "channel_names": {"0": "CT"},
        "labels": {name: number for number, name in enumerate(["background", *names])},
        "numTraining": len(written),
        "file_ending": ".nii.gz",
        "overwrite_image_reader_writer": "NibabelIOWithReorient",
    }
    # nnU-Net's own folds split by scan, which would put one patient on both sides.
    fold_of = {patient: number % _FOLDS for number, patient in enumerate(scans)}
    folds = [
        {
            "train": [case for case, patient in written.items() if fold_of[patient] != fold],
            "val": [case for case, patient in written.items() if fold_of[patient] == fold],
        }
        for fold in range(min(_FOLDS, len(scans)))
    ]
    for file, content in ("dataset.json", dataset), ("splits_final.json", folds):
        (out / file).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
    return notes
