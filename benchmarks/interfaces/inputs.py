"""Inputs that nothing was tuned to, made from the real CT and kept under build/ between runs."""

import copy
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom.uid import JPEG2000Lossless, JPEGLSLossless, RLELossless
from scipy import ndimage

from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.rtstruct_read import read_structure_set, snap
from benchmarks.harness import ROOT, unpacked
from benchmarks.job import real_images
from benchmarks.qa_observers import patients
from tests.programs import find_program
from tests.qa.studies import write_observers

CACHE = ROOT / "build" / "benchmark-data" / "interfaces"
USUAL, SHORT, LONG, FINE = "130 slices", "40 slices", "1,300 slices", "1024 pixels"
SYNTAXES = {"JPEG-LS": JPEGLSLossless, "JPEG 2000": JPEG2000Lossless, "RLE": RLELossless}
COMPRESSED = "JPEG Lossless", *SYNTAXES
SERIES = SHORT, USUAL, LONG, FINE, *COMPRESSED
PAIRS = 10
ORGANS = "Brainstem", "Parotid_L", "Parotid_R", "Lens_L", "SpinalCord"

HEAD = slice(50, 90)
"""The 40 slices that hold the brainstem, the parotids and the mandible."""


def uid(name):
    return f"2.25.314159265358979.{SERIES.index(name) + 1}"


def series(name):
    """The folder of one of `SERIES`. Compressed ones have the 40 slices."""
    return _kept(name, lambda folder: _write(name, folder))


def observers():
    """The folders for `qa import`."""
    return _kept("observers", lambda folder: write_observers(folder, patients()[:PAIRS], ORGANS))


def _kept(name, write):
    if not (CACHE / name).is_dir():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as partial:
            (folder := Path(partial, name)).mkdir()
            write(folder)
            folder.rename(CACHE / name)
    return CACHE / name


def _write(name, folder):
    images = real_images()
    images = images[HEAD] if name in (SHORT, *COMPRESSED) else images
    for number, image in enumerate(_thinner(images) if name == LONG else images):
        image.SeriesInstanceUID, own = uid(name), f"{uid(name)}.{number + 1}"
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = own
        if name == FINE:
            _enlarge(image)
        if name in SYNTAXES:
            image.compress(SYNTAXES[name], generate_instance_uid=False)
        image.save_as(path := folder / f"{number:04}.dcm")
        if name == "JPEG Lossless":
            subprocess.run([find_program("dcmcjpeg"), path, path], check=True)


def _thinner(images):
    x_mm, y_mm, z_mm = images[0].ImagePositionPatient
    for number in range(10 * len(images)):
        image = copy.deepcopy(images[number // 10])
        image.ImagePositionPatient = [x_mm, y_mm, round(z_mm + 0.3 * number, 2)]
        yield image


def _enlarge(image):
    pixels = ndimage.zoom(image.pixel_array, 2, order=1, mode="nearest", grid_mode=True)
    image.Rows, image.Columns = pixels.shape
    image.PixelData = pixels.tobytes()
    image.PixelSpacing = [round(mm / 2, 6) for mm in image.PixelSpacing]


def structures(count, shift_mm=0.0):
    """The trial's, on the usual series: a parotid, then all of them over and over, moved apart."""
    grid = read_folder(series(USUAL)).grid
    trial = read_structure_set(unpacked("head-neck") / "rtstruct-trial.dcm").structures
    drawn = [snap(one, grid)[0] for one in trial if one.contours]
    drawn.sort(key=lambda one: "parotid" not in one.name.lower())
    made = []
    for number in range(count):
        turn, index = divmod(number, len(drawn))
        offset_mm = np.array([turn + shift_mm, turn / 2])
        contours = {
            z: [(polygon + offset_mm).round(2) for polygon in plane]
            for z, plane in drawn[index].contours.items()
        }
        made.append(replace(drawn[index], name=f"Organ_{number}", contours=contours))
    return made
