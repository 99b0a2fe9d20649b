"""A running node, administered through its files, watched, backed up and restored."""

import shutil
import signal
from contextlib import contextmanager

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from aiace_node.client import Client
from aiace_node.models import versions
from aiace_node.models.store import ModelStore, read_model
from aiace_node.store.events import recent_events
from aiace_node.store.series import UnknownSeriesError
from tests.hook import Hook
from tests.node import BONE_RULE, PlanningSystem, RunningNode
from tests.programs import free_port
from tests.synthetic import make_series, write_series

ROLES = "receiver", "worker", "web"
PATIENT = {"PatientName": "Secret^Phantom", "PatientID": "SECRET-7"}


@pytest.fixture(scope="module")
def tps():
    with PlanningSystem() as tps:
        yield tps


@pytest.fixture(scope="module")
def hook():
    with Hook() as hook, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        yield hook


@pytest.fixture(scope="module")
def node(tmp_path_factory, tps, hook):
    extra = f'[webhook]\nurl = "{hook.url}"\n'
    folder = tmp_path_factory.mktemp("upkeep")
    with RunningNode(folder, tps, extra=extra) as node:
        yield node


@contextmanager
def noticed(node, saying="New settings are in force"):
    """Waits until each process has dealt with the change that the block makes."""
    start = len(node.log)
    yield

    def by_all():
        lines = [line for line in node.log[start:].splitlines() if saying in line]
        return all(any(f"{role}:" in line for line in lines) for role in ROLES)

    node.wait_until(by_all)


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def contoured(node, calling="CT1", **attributes):
    node.send(images := make_series(slices=6, **PATIENT | attributes), calling=calling)
    history = node.wait_for_state(images[0].SeriesInstanceUID, "done", "failed", "unmatched")
    assert history.series.state == "done", node.log
    return history


def click(node, uid):
    body = {"series_uid": uid, "structure": "Bone", "contours": []}
    with Client(node.url, node.token()) as api:
        return api.call(
            "POST", "/edit", body | {"clicks": [{"point": [44, 29, 6], "kind": "inside"}]}
        )


def metrics(node):
    text = httpx.get(f"{node.url}/metrics").raise_for_status().text
    assert "secret" not in text.lower() and "1.2.826" not in text
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    return {(s.name.removeprefix("aiace_"), *s.labels.values()): s.value for s in samples}


def test_metrics_and_the_webhook_tell_what_happened(node, hook):
    uid = contoured(node).series.uid
    click(node, uid)
    node.send(gap := make_series(z_mm=[0, 3, 6, 15], **PATIENT))
    node.wait_for_state(gap[0].SeriesInstanceUID, "held")
    for _ in range(2):  # Being read does not count anything twice.
        found = metrics(node)
        stages = "receive", "queue", "segment", "deliver"
        assert [found["stage_seconds_count", stage] for stage in stages] == [1] * 4
        assert found["stage_seconds_sum", "receive"] >= 0.2  # the quiet time
        assert found["series", "held"] == found["events_total", "held"] == 1
        assert found["edit_seconds_count",] == found["destination_up", "tps"] == 1
        assert found["queue_depth", "segment"] == found["queue_depth", "deliver"] == 0
    node.wait_until(lambda: hook.kinds == ["held"])
    assert "secret-path" not in node.log


def test_new_sources_destinations_rules_and_models_need_no_restart(node, tps, tmp_path):
    site, original, pids = node.config.parent, node.config.read_text(), [*map(node.pid, ROLES)]
    with noticed(node):
        for name, version in ("bone", "2.0.0"), ("aiace", "9.9.9"):
            model = ModelStore(site / "models").get(name)
            candidate = shutil.copytree(model.folder, tmp_path / name)
            replace(candidate / "manifest.json", f'"{model.version}"', f'"{version}"')
            versions.promote(site / "models", name, read_model(candidate))
        node.config.write_text(
            f'{original}\n[sources.drop]\nfolder = "drop"\n[destinations.out]\nfolder = "out"\n'
            '[sources.second]\nae_title = "CT2"\nhost = "127.0.0.1"\n'
        )
        rule = BONE_RULE.replace("*head*neck*", "Pelvis").replace("tps", "out")
        (site / "routing_rules" / "pelvis.toml").write_text(rule)

    history = contoured(node, calling="CT2", ProtocolName="Pelvis")
    assert (history.jobs[0].rule_name, history.jobs[0].model_version) == ("pelvis", "2.0.0")
    assert len(list((site / "out").glob("RS.*.dcm"))) == 1
    node.wait_until(lambda: click(node, history.series.uid)["model_version"] == "9.9.9")
    write_series(site / "drop", images := make_series(slices=6))
    tps.wait_for_structure_set(images[0].SeriesInstanceUID)

    with noticed(node):
        (site / "routing_rules" / "pelvis.toml").unlink()
        node.config.write_text(original)
    (late,) = write_series(site / "drop", slices=1)
    node.wait_until(lambda: "no longer watched" in node.log)
    assert late.exists() and [*map(node.pid, ROLES)] == pids


def test_a_broken_edit_is_reported_and_outlived_even_by_a_restarted_process(node, hook):
    with noticed(node, "was refused"):
        replace(node.config, "quiet_seconds", "quiet_second")
        node.process.send_signal(signal.SIGHUP)
    node.wait_until(lambda: "settings_refused" in hook.kinds)
    with node.store.read() as session:
        assert f"{node.config}: dicom.quiet_second: unknown" in recent_events(session)[0].message
    assert metrics(node)["settings_refused",] == 1
    node.kill("worker")
    contoured(node)
    with noticed(node):
        replace(node.config, "quiet_second", "quiet_seconds")
    node.wait_until(lambda: metrics(node)["settings_refused",] == 0)


def test_a_mended_destination_gets_what_was_waiting(node, tps):
    right, wrong = f"port = {tps.port}", f"port = {free_port()}"
    with noticed(node):
        replace(node.config, right, wrong)
    node.send(images := make_series(slices=6))
    node.wait_until(lambda: metrics(node)["destination_up", "tps"] == 0)
    assert metrics(node)["destination_pending", "tps"] == 1
    replace(node.config, wrong, right)
    node.wait_for_state(images[0].SeriesInstanceUID, "done")
    assert metrics(node)["destination_up", "tps"] == 1


def test_check_can_post_a_test(node, hook, cli):
    assert cli("check", "--webhook", "--config", node.config).code == 0
    assert "test" in hook.kinds


@pytest.fixture(params=["sqlite", "postgresql"])
def either_node(request, tps, tmp_path_factory):
    if request.param == "sqlite":
        yield request.getfixturevalue("node")
        return
    url = request.getfixturevalue("postgres").new_database()
    with RunningNode(tmp_path_factory.mktemp("upkeep"), tps, database_url=url) as node:
        yield node


def test_backup_and_restore_while_it_runs(either_node, cli, tmp_path):
    node = either_node
    kept = contoured(node).series.uid
    folder = cli("backup", tmp_path, "--config", node.config).out.strip()
    lost = contoured(node).series.uid
    logged = len(node.log)
    answer = cli("restore", folder, "--yes", "--config", node.config)
    assert answer.code == 0, answer.err
    node.wait_until(node._is_up)
    assert "ERROR" not in node.log[logged:]
    with pytest.raises(UnknownSeriesError):
        node.history(lost)
    assert click(node, kept)["slices"]
    contoured(node)
    assert metrics(node)["stage_seconds_count", "deliver"] == 1
