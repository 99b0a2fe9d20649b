"""One pair with rt-utils and surface-distance: AUTOMATIC ADJUSTED CT_DIR [--once]."""

import json
import sys

import pydicom
import surface_distance as sd
from rt_utils import RTStruct, image_helper

from benchmarks.harness import median_seconds


def compare(automatic, adjusted, ct):
    # Read once for both, which is quicker than rt-utils' own `create_from`.
    series = image_helper.load_sorted_image_series(ct)
    first, second = (RTStruct(series, pydicom.dcmread(path)) for path in (automatic, adjusted))
    thickness_mm = series[1].ImagePositionPatient[2] - series[0].ImagePositionPatient[2]
    spacing_mm = *map(float, series[0].PixelSpacing), abs(thickness_mm)
    found = {}
    for name in sorted({*first.get_roi_names()} & {*second.get_roi_names()}):
        a, b = first.get_roi_mask_by_name(name), second.get_roi_mask_by_name(name)
        distances = sd.compute_surface_distances(a, b, spacing_mm)
        found[name] = (
            sd.compute_dice_coefficient(a, b),
            sd.compute_robust_hausdorff(distances, 95),
            sd.compute_average_surface_distance(distances),
            sd.compute_surface_dice_at_tolerance(distances, 2),
        )
    return found


if __name__ == "__main__":
    paths = sys.argv[1:4]
    once = "--once" in sys.argv
    print(json.dumps(len(compare(*paths)) if once else median_seconds(lambda: compare(*paths), 2)))
