"""Real organs, contoured twice. benchmarks/qa_observers.py does the same on all 21 organs."""

import numpy as np
import pytest

from aiace_node.geometry.trace import trace
from aiace_node.qa.regions import REGIONS
from tests.qa.studies import (
    TOLERANCES,
    against_surface_distance,
    covering_grid,
    observed_masks,
    with_cranial_bulge,
    write_observers,
    write_pair,
)


@pytest.fixture(scope="module")
def patients(test_data):
    return sorted((test_data / "two-observers").iterdir())


@pytest.mark.filterwarnings("ignore::DeprecationWarning:surface_distance")
def test_metrics_agree_with_the_surface_distance_package(patients):
    organs = ["Brainstem", "Parotid_L", "Bone_Mandible", "SpinalCord", "OpticNrv_R", "Lens_L"]
    pairs = [pair for each in patients[::6] for pair in observed_masks(each, organs).values()]
    apart = np.array([abs(np.subtract(*against_surface_distance(*pair))) for pair in pairs])
    assert len(apart) == 30
    assert (np.median(apart, axis=0) <= TOLERANCES["median"]).all()
    assert (apart.max(axis=0) <= TOLERANCES["worst"]).all()


def test_a_report_is_made_from_all_28_cases(patients, study):
    write_observers(study.root, patients, ["Brainstem", "OpticNrv_L"])
    assert study.import_pairs("--model-version", "second observer") == 0
    note = "Two observers, not a model."
    assert study.run("report", "--out", study.root / "qa.html", "--note", note) == 0
    assert note in (study.root / "qa.html").read_text()
    report = study.report()
    assert [(organ.maps[0].cases, organ.maps[0].flagged) for organ in report.organs] == [
        (28, [])
    ] * 2
    # People who follow one guideline differ on where an organ ends, and in no one direction.
    assert {finding.kind for finding in report.findings} == {"variable"}
    assert ("Brainstem", ("cranial",)) in {(f.organ, f.where) for f in report.findings}


def test_a_bulge_planted_on_the_cranial_parotid_is_found_there_and_only_there(patients, study):
    for number, patient in enumerate(patients):
        _, mask = observed_masks(patient, ["Parotid_L"])["Parotid_L"]
        before, after = {"Parotid_L": trace(mask)}, {"Parotid_L": with_cranial_bulge(mask, 3)}
        write_pair(study.root, number, covering_grid([mask]), before, after)
    assert study.import_pairs() == 0
    report = study.report()
    (finding,) = report.findings
    assert (finding.kind, finding.where, finding.cases) == ("systematic", ("cranial",), 28)
    assert finding.text.startswith("Enlarged consistently")

    (surface,) = report.organs[0].maps
    medians_mm = {region: spread.median_mm for region, spread in surface.by_region.items()}
    assert medians_mm.pop("cranial") == pytest.approx(3, abs=0.5)
    assert medians_mm == dict.fromkeys(REGIONS[1:], 0)
    z_mm = surface.mesh.vertices_mm[:, 2]
    height = (z_mm - z_mm.min()) / np.ptp(z_mm)
    assert surface.median_mm[height > 0.8].min() > 2
    assert abs(surface.median_mm[height < 0.6]).max() < 0.1
