"""Structure sets as other software writes them, built with pydicom alone."""

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, RTStructureSetStorage


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def square(left, top, side):
    """Round `side` x `side` pixels of a 1 mm grid, the first of them at (left, top)."""
    return np.array([(0, 0), (side, 0), (side, side), (0, side)]) + np.array([left, top]) - 0.5


def contour(xy, z=0.0, kind="CLOSED_PLANAR"):
    points = np.column_stack([xy, np.broadcast_to(z, len(xy))]).round(8)
    return item(
        ContourGeometricType=kind,
        NumberOfContourPoints=len(points),
        ContourData=points.ravel().tolist(),
    )


def structure_set(rois, **attributes):
    """`rois` gives each name's contour items; they are numbered from 1."""
    numbered = list(enumerate(rois.items(), start=1))
    dataset = item(
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID="1.2.3.4",
        StructureSetROISequence=[item(ROINumber=n, ROIName=name) for n, (name, _) in numbered],
        ROIContourSequence=[
            item(ReferencedROINumber=n, ContourSequence=contours) for n, (_, contours) in numbered
        ],
        **attributes,
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return dataset
