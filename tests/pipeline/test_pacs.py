"""Segmentations to a real PACS, Orthanc."""

import json
from io import BytesIO

import httpx
import numpy as np
import pydicom
import pytest
from sqlalchemy import update

from aiace_node.store.tables import Delivery
from tests.node import wait_until
from tests.programs import free_port, serving
from tests.segmentations import voxel_centres
from tests.synthetic import make_series, phantom


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory, program):
    folder, http_port, port = tmp_path_factory.mktemp("orthanc"), free_port(), free_port()
    config = {"HttpPort": http_port, "DicomPort": port, "StorageDirectory": str(folder)}
    (folder / "orthanc.json").write_text(json.dumps(config | {"SyncStorageArea": False}))
    with (
        serving([program("Orthanc"), folder / "orthanc.json"], http_port),
        httpx.Client(base_url=f"http://127.0.0.1:{http_port}", timeout=60) as rest,
    ):
        wait_until(lambda: rest.get("/system").is_success)
        yield port, rest


@pytest.mark.parametrize("position", ["HFS", "FFDR"])
def test_a_pacs_files_one_segmentation_with_its_ct(stepped, orthanc, position):
    port, rest = orthanc
    stepped.set_destination("pacs", ae_title="ORTHANC", port=port, format="seg", forward_ct=True)
    stepped.set_rule(send_to=["pacs", "tps"])
    images = make_series(slices=6, position=position, StudyDate=None)
    uid = stepped.take(images).series.uid
    past = stepped.work(uid)
    assert past.series.state == "done", past.series.reason
    assert len(stepped.tps.structure_sets(uid)) == 1

    with stepped.store.write() as session:  # As after a crash between sending and recording.
        sent = update(Delivery).where(Delivery.result_id == past.results[0].id)
        session.execute(sent.values(state="pending"))
    assert {d.attempts for d in stepped.deliver(uid).results[0].deliveries} == {2}

    (study,) = rest.post("/tools/lookup", content=images[0].StudyInstanceUID).json()
    listed = rest.get(f"/studies/{study['ID']}/series").json()
    held = {series["MainDicomTags"]["Modality"]: series["Instances"] for series in listed}
    assert (len(listed), len(held["CT"]), len(held["SEG"])) == (2, 6, 1)
    seg = pydicom.dcmread(BytesIO(rest.get(f"/instances/{held['SEG'][0]}/file").content))
    bone = np.array(list(voxel_centres(seg)["Bone"]))
    y, x = np.argwhere(phantom()[0] > 460).mean(axis=0)
    assert np.abs(bone[:, :2].mean(axis=0) - (x, y)).max() < 1


def test_a_destination_without_segmentations_says_so(stepped):
    stepped.set_destination("tps", format="seg")
    past = stepped.work(stepped.take(make_series(slices=3)).series.uid)
    assert "does not accept Segmentation Storage" in past.series.reason


def test_a_file_is_as_readable_as_its_folder(stepped, tmp_path):
    tmp_path.chmod(0o750)
    stepped.set_destination("tps", folder=tmp_path, format="seg")
    stepped.work(stepped.take(make_series(slices=3)).series.uid)
    (path,) = tmp_path.iterdir()
    assert path.name == f"SEG.{pydicom.dcmread(path).SOPInstanceUID}.dcm"
    assert path.stat().st_mode & 0o777 == 0o640
