"""An imported nnU-Net beside nnU-Net's own predictor, from the real CT's DICOM files to masks.

The model is trained by nnU-Net on OpenKBP cases the first time, and kept under build/. Both sides
have it loaded, and use its two folds, half overlap, and mirroring along two axes. Our time includes
External, and going through outlines to the masks.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.pixels import load_image
from aiace_node.geometry.metrics import dice
from aiace_node.geometry.raster import rasterise
from aiace_node.models.device import REFERENCE
from aiace_node.models.nnunet.convert import Choices, import_nnunet
from aiace_node.models.segmenter import Segmenter
from aiace_node.training.cases import read_nifti
from benchmarks.harness import ROOT, data_folder, print_table, run_peer, unpacked
from tests.models.nnunet_folder import VARIANTS, Folder, make_ct


def trained(size, steps):
    work = ROOT / "build" / f"nnunet-{size}"
    if not list(work.glob("results/*/*/fold_1/checkpoint_final.pth")):
        run_peer("nnunet", "train", data_folder() / "openkbp" / "train", work, size, steps)
    return next(work.glob("results/*/*")), next(work.glob("raw/*/imagesTr"))


def compare(full_size=False, repeats=3, float32=False):
    """Prints the comparison. Returns the lowest Dice, and how many times faster we are."""
    folder, images = trained("full", 1800) if full_size else trained("small", 540)
    ct = unpacked("head-neck") / "ct"
    with tempfile.TemporaryDirectory() as temporary:
        model = import_nnunet(folder, Path(temporary, "neck"), Choices(training_images=images))
        segmenter = Segmenter(model, REFERENCE if float32 else None)
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            image = load_image(read_folder(ct))
            organs = segmenter.segment(image).structures[1:]
            masks = {organ.name: rasterise(organ.contours, image.grid) for organ in organs}
            times.append(time.perf_counter() - start)
        theirs_s = run_peer("nnunet", "predict", folder, ct, f"{temporary}/labels.nii", repeats)
        labels = read_nifti(Path(temporary, "labels.nii")).voxels

    rows = [
        (name, int((labels == value).sum()), f"{dice(mask, labels == value):.4f}")
        for value, (name, mask) in enumerate(masks.items(), start=1)
    ]
    print_table(("Structure", "nnU-Net's voxels", "Dice with ours"), rows)
    ours_s, theirs_s = statistics.median(times), theirs_s["seconds"]
    print_table(
        ("DICOM to masks", "aiace-node, s", "nnU-Net, s", "Times faster"),
        [(segmenter.device_name, ours_s, theirs_s, theirs_s / ours_s)],
    )
    # Two empty masks agree, but show nothing.
    return min(float(score) if voxels else 0.0 for _, voxels, score in rows), theirs_s / ours_s


def compare_variants():
    """The tests' kinds of model, with random weights, on a synthetic CT. Each side in float32."""
    ct, rows = make_ct(), []
    with tempfile.TemporaryDirectory() as temporary:
        folders = {n: Folder(Path(temporary, n), **options) for n, options in VARIANTS.items()}
        run_peer("nnunet", "variants", temporary)
        for name, folder in folders.items():
            choices = Choices(training_images=folder.images)
            model = import_nnunet(folder.path, Path(temporary, name, "model"), choices)
            organs = Segmenter(model, REFERENCE).segment(ct).structures[1:]
            theirs = folder.masks(read_nifti(Path(temporary, name, "labels.nii.gz")).voxels)
            lowest = min(dice(rasterise(s.contours, ct.grid), theirs[s.name]) for s in organs)
            rows.append((name, f"{lowest:.4f}"))
    print_table(("Kind of model", "Lowest Dice with nnU-Net"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full-size", action="store_true", help="as nnU-Net plans it, for a GPU")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--float32", action="store_true", help="as on a CPU without bfloat16")
    parser.add_argument("--variants", action="store_true", help="other plans and readers instead")
    options = vars(parser.parse_args())
    compare_variants() if options.pop("variants") else compare(**options)
