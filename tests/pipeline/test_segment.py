import numpy as np
import pytest

from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.pipeline import actions
from aiace_node.pipeline import segment as segmenting
from tests.synthetic import make_series, phantom

pytestmark = pytest.mark.on_both_databases


def test_a_job_draws_what_its_template_names_where_the_patient_has_it(stepped):
    stepped.set_rule(structures={"Spot_L": {"source": "Bone", "color": "#102030"}})
    uid = stepped.take(make_series(slices=8, position="FFP", origin_mm=(-100, 50))).series.uid
    past = stepped.segment(uid)
    (job,), (result,) = past.jobs, past.results
    assert (job.state, job.model_version, past.series.state) == ("done", "1.2.3", "sending")
    assert (result.job_id, result.rule_name, result.model_version) == (job.id, "bone", "1.2.3")
    assert result.warnings == ["Bone: Reaches the lowest and highest slice"]
    (spot,) = read_structure_set(stepped.store.path(result.path)).structures
    assert (spot.name, spot.color) == ("Spot_L", (16, 32, 48))
    # The phantom's bone is 70% of the way across 64 columns, and 62.5% down 48 rows.
    (outline,) = spot.contours[9.0]
    centre_mm = (outline.min(axis=0) + outline.max(axis=0)) / 2
    assert centre_mm == pytest.approx((-100 + 0.7 * 63, 50 + 0.625 * 47), abs=1)


def test_a_job_that_runs_twice_has_one_result(stepped):
    uid = stepped.take(make_series(slices=4)).series.uid
    stepped.segment(uid)
    assert len(stepped.segment(uid).results) == 1


def test_implausible_anatomy_holds_the_result_until_it_is_released(stepped):
    uid = stepped.take(make_series(np.minimum(phantom(4), 40))).series.uid
    past = stepped.work(uid)
    assert (past.series.state, past.events[-1].kind) == ("held", "held")
    assert "Only 0 of the model's 1 organs" in past.series.reason
    assert not stepped.tps.structure_sets(uid)
    actions.release(stepped.node, uid, "physicist", "A boneless phantom")
    assert stepped.work(uid).series.state == "done"
    (released,) = stepped.tps.structure_sets(uid)
    assert released.StructureSetDescription.startswith("Was held as implausible. Only 0 of")


def test_a_commissioning_rule_keeps_results_back_even_after_a_resend(stepped):
    stepped.set_rule(keep_back=True)
    images = make_series(slices=4)
    uid = stepped.take(images).series.uid
    stepped.work(uid)
    stepped.take(images)
    assert stepped.work(uid).series.state == "kept"
    assert not stepped.tps.structure_sets(uid)
    actions.release(stepped.node, uid, "physicist", "Checked")
    assert stepped.work(uid).series.state == "done"


def test_an_image_that_arrives_during_the_job_cancels_it(stepped, monkeypatch):
    images = make_series(slices=5)
    uid = stepped.take(images[:4]).series.uid
    load_image = segmenting.load_image
    files = set(stepped.store.data_dir.glob("results/*/*"))
    with monkeypatch.context() as patch:
        patch.setattr(
            segmenting, "load_image", lambda ct: (stepped.take(images), load_image(ct))[1]
        )
        past = stepped.segment(uid)
    assert ([job.state for job in past.jobs], past.results) == (["cancelled", "queued"], [])
    assert set(stepped.store.data_dir.glob("results/*/*")) == files


def test_a_failed_job_says_why_and_can_be_retried(stepped):
    uid = stepped.take(make_series(slices=4)).series.uid
    model = stepped.node.settings.models_dir / "bone"
    model.rename(model.with_name("moved"))
    past = stepped.segment(uid)
    model.with_name("moved").rename(model)
    assert (past.series.state, past.events[-1].kind) == ("failed", "failed")
    assert "there is no model 'bone'" in past.series.reason
    assert actions.retry(stepped.node, uid, "physicist").state == "queued"
    assert stepped.work(uid).series.state == "done"


def test_a_series_that_keeps_killing_the_worker_fails(stepped, monkeypatch):
    def die(_ct):
        raise SystemExit

    uid = stepped.take(make_series(slices=4)).series.uid
    monkeypatch.setattr(segmenting, "load_image", die)
    for _ in range(segmenting.MAX_ATTEMPTS):
        with pytest.raises(SystemExit):
            stepped.segment(uid)
    series = stepped.segment(uid).series
    assert (series.state, series.reason) == ("failed", "The worker stopped 4 times on this series.")
