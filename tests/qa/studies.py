"""Folders of pairs for `qa import`, from made-up contours or from the two-observers masks."""

from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np
from scipy import ndimage

from aiace_node.cli.main import main
from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.geometry.image import Grid, Image
from aiace_node.geometry.structure import Structure
from aiace_node.geometry.trace import trace
from aiace_node.qa.adjustment import measure
from aiace_node.qa.report.content import Filters
from aiace_node.qa.report.stored import load_report
from aiace_node.settings import load_settings
from aiace_node.store.database import open_store
from aiace_node.training.cases import nifti_files, read_mask
from tests.synthetic import make_series, to_bytes

FIRST_DAY = datetime(2026, 1, 5, 12, tzinfo=UTC)

# Dice, HD95 in mm and surface Dice, against the surface-distance package. It measures between
# voxel corners, so its distances come in steps of a pixel (1 mm) or a slice (2.5 mm), and
# HD95 is touchy where about a twentieth of a surface is far away.
TOLERANCES = {"median": (0.001, 0.4, 0.02), "worst": (0.03, 4.0, 0.12)}


def write_blank_ct(folder, grid, **attributes):
    """A CT of air on `grid`, as sparse files, since QA never reads a pixel."""
    air = np.full((1, grid.rows, grid.columns), -1024, np.int16)
    place = {"origin_mm": np.round(grid.origin_mm, 4), "spacing_mm": np.round(grid.spacing_mm, 6)}
    (dataset,) = make_series(air, z_mm=[-9999.125], **place, **attributes)
    whole, uid = to_bytes(dataset), dataset.SOPInstanceUID.encode()
    head = whole[: -air.nbytes]
    folder.mkdir(parents=True)
    for index, z_mm in enumerate(grid.z_mm):
        own = head.replace(uid, uid[:-4] + b"%04d" % index).replace(b"-9999.125", b"%9.3f" % z_mm)
        with (folder / f"{index:04}.dcm").open("wb") as file:
            file.write(own)
            file.truncate(len(whole))
    return read_folder(folder)


def structure_set(ct, contours_by_name, day=0, version="1", **options):
    structures = [Structure(name, contours) for name, contours in contours_by_name.items()]
    created = FIRST_DAY + timedelta(days=day)
    return write_structure_set(
        ct, structures, model_name="model", model_version=version, created=created, **options
    )


def write_pair(root, number, grid, automatic, adjusted, version="1", observer="", **attributes):
    """Under `root`/ct, /automatic and /adjusted, reviewed on day `number`."""
    identity = {"PatientID": f"QA-{number:04}"}
    ct = write_blank_ct(root / "ct" / str(number), grid, **identity | attributes)
    for kind, contours, operator in (
        ("automatic", automatic, ""),
        ("adjusted", adjusted, observer),
    ):
        (root / kind).mkdir(exist_ok=True)
        data = structure_set(ct, contours, number, version, operator=operator)
        (root / kind / f"{number}.dcm").write_bytes(data)
    return ct


class Study:
    """A data folder beside folders of pairs, worked through the command line."""

    def __init__(self, root):
        self.root = root
        self.config = root / "node.toml"
        self.config.write_text('data_dir = "data"')

    def run(self, *arguments):
        """The exit code of `aiace-node qa ...`."""
        try:
            main(["qa", *map(str, arguments), "--config", str(self.config)])
        except SystemExit as stop:
            return stop.code or 0

    def import_pairs(self, *options):
        folders = [f"--{kind}={self.root / kind}" for kind in ("automatic", "adjusted", "ct")]
        return self.run("import", *folders, *options)

    @cached_property
    def store(self):
        return open_store(load_settings(self.config))

    def report(self, **filters):
        return load_report(self.store, load_settings(self.config).qa, Filters(**filters))


def observed_masks(patient, organs=None):
    """By organ, the (radiographer's, oncologist's) masks, which share a grid."""
    first, second = (nifti_files(patient / name) for name in ("radiographer", "oncologist"))
    names = [name for name in organs or first if name in first and name in second]
    return {name: (read_mask(first[name]), read_mask(second[name])) for name in names}


def covering_grid(masks):
    """One grid that holds all these cropped masks of a patient, with room to grow."""
    step = np.array([masks[0].grid.thickness_mm[0], *masks[0].grid.spacing_mm[::-1]])
    low = np.min([[axis[0] for axis in mask.grid.axes_mm] for mask in masks], axis=0) - 4 * step
    high = np.max([[axis[-1] for axis in mask.grid.axes_mm] for mask in masks], axis=0) + 4 * step
    slices, rows, columns = np.round((high - low) / step).astype(int) + 1
    z_mm = (low[0] + step[0] * np.arange(slices)).round(3)
    return Grid((low[2], low[1]), (step[2], step[1]), rows, columns, z_mm)


def write_observers(root, patients, organs=None):
    """The radiographer's contours stand where a model's would; the oncologist's correct them."""
    for number, patient in enumerate(patients):
        masks = observed_masks(patient, organs)
        grid = covering_grid([mask for pair in masks.values() for mask in pair])
        sets = ({name: trace(pair[side]) for name, pair in masks.items()} for side in (0, 1))
        write_pair(root, number, grid, *sets, observer="oncologist")


def with_cranial_bulge(mask, bulge_mm):
    """The mask's contours, pushed outwards in 3D over the top quarter of its height."""
    grid, contours = mask.grid, trace(mask)
    step = np.array([grid.thickness_mm[0], *grid.spacing_mm[::-1]])
    # Finer slices, so that distances run from the organ's surface and not from voxel centres.
    fine = np.pad(mask.voxels, ((2, 2), (5, 5), (5, 5))).repeat(3, axis=0)
    outside_mm = ndimage.distance_transform_edt(~fine, step / (3, 1, 1))[1::3] - step[2] / 2
    z_mm = grid.z_mm[0] + step[0] * (np.arange(len(outside_mm)) - 2)
    wider = Grid(tuple(grid.to_mm((-5, -5))), grid.spacing_mm, *outside_mm.shape[1:], z_mm)
    grown = trace(Image(bulge_mm - outside_mm, wider))
    from_mm = max(contours) - (max(contours) - min(contours)) / 4
    return {z: plane for z, plane in contours.items() if z < from_mm - 0.01} | {
        z: plane for z, plane in grown.items() if z >= from_mm - 0.01
    }


def against_surface_distance(first, second, tolerance_mm=2.0):
    """(Dice, HD95, surface Dice) of two masks: ours from their outlines, and that package's."""
    import surface_distance as peer

    grid = first.grid
    ours = measure(trace(first), trace(second), grid, 0.6, tolerance_mm).measures
    spacing_mm = grid.thickness_mm[0], *grid.spacing_mm[::-1]
    distances = peer.compute_surface_distances(first.voxels, second.voxels, spacing_mm)
    return (ours.dice, ours.hd95_mm, ours.surface_dice), (
        peer.compute_dice_coefficient(first.voxels, second.voxels),
        peer.compute_robust_hausdorff(distances, 95),
        peer.compute_surface_dice_at_tolerance(distances, tolerance_mm),
    )
