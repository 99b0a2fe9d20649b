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

from aiace_node.cli.main import main as aiace_node
from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.pixels import load_image
from aiace_node.geometry.metrics import dice
from aiace_node.geometry.raster import rasterise
from aiace_node.models.segmenter import Segmenter
from aiace_node.models.store import read_model
from aiace_node.training.cases import read_nifti
from benchmarks.harness import ROOT, data_folder, print_table, run_peer, unpacked


def trained(size, steps):
    work = ROOT / "build" / f"nnunet-{size}"
    if not list(work.glob("results/*/*/fold_1/checkpoint_final.pth")):
        run_peer("nnunet", "train", data_folder() / "openkbp" / "train", work, size, steps)
    return next(work.glob("results/*/*")), next(work.glob("raw/*/imagesTr"))


def compare(full_size=False, repeats=3):
    """Prints the comparison. Returns the lowest Dice, and how many times faster we are."""
    folder, images = trained("full", 1800) if full_size else trained("small", 540)
    ct = unpacked("head-neck") / "ct"
    with tempfile.TemporaryDirectory() as temporary:
        arguments = [folder, "--training-images", images, "--name", "neck", "--out", temporary]
        try:
            aiace_node(["models", "import", *map(str, arguments)])
        except SystemExit as stop:
            if stop.code:
                raise
        segmenter = Segmenter(read_model(Path(temporary, "neck")))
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full-size", action="store_true", help="as nnU-Net plans it, for a GPU")
    parser.add_argument("--repeats", type=int, default=3)
    compare(**vars(parser.parse_args()))
