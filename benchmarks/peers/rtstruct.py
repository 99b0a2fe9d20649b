"""rt-utils reading a structure set into masks, and writing masks. Arguments: CT RTSTRUCT MASKS."""

import contextlib
import io
import json
import sys

import numpy as np
import pydicom
from rt_utils import RTStruct, ds_helper, image_helper

from benchmarks.harness import median_seconds

ct_folder, rtstruct_path, masks_path = sys.argv[1:]
images = image_helper.load_sorted_image_series(ct_folder)
for image in images:
    # rt-utils fails on a CT that lacks these.
    for keyword in ("StudyTime", "PatientBirthDate", "PatientSex"):
        image.setdefault(keyword, "")
stored = np.load(masks_path)
# It wants [row, column, slice], and is quickest when each slice is still contiguous.
masks = {name: stored[name].transpose(1, 2, 0) for name in stored.files}


def read():
    rtstruct = RTStruct(images, pydicom.dcmread(rtstruct_path))
    for name in rtstruct.get_roi_names():
        rtstruct.get_roi_mask_by_name(name)


def write():
    rtstruct = RTStruct(images, ds_helper.create_rtstruct_dataset(images))
    for name, mask in masks.items():
        rtstruct.add_roi(mask=mask, name=name)
    rtstruct.ds.save_as(io.BytesIO())


with contextlib.redirect_stdout(io.StringIO()):
    seconds = {"read": median_seconds(read, 3), "write": median_seconds(write, 3)}
print(json.dumps(seconds))
