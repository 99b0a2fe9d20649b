"""Reading a DICOM Segmentation by the standard's own formula, with pydicom alone."""

import numpy as np


def voxel_centres(seg):
    """By segment label, the (x, y, z) of every voxel that is set, to a micrometre."""
    shared = seg.SharedFunctionalGroupsSequence[0]
    along_row, down_column = np.reshape(
        shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3)
    )
    row_mm, column_mm = shared.PixelMeasuresSequence[0].PixelSpacing
    labels = {segment.SegmentNumber: segment.SegmentLabel for segment in seg.SegmentSequence}
    found = {label: set() for label in labels.values()}
    frames = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, frames, strict=True):
        corner = np.array(frame.PlanePositionSequence[0].ImagePositionPatient)
        centres = corner + np.argwhere(pixels) @ [row_mm * down_column, column_mm * along_row]
        number = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        found[labels[number]] |= set(map(tuple, centres.round(3).tolist()))
    return found
