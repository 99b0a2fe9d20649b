"""`qa import` and `qa report` on a made-up department whose habits are known."""

import csv
import re
import shutil
from datetime import date

import numpy as np
import pytest
from sqlalchemy import select

from aiace_node.qa import atlas
from aiace_node.qa.regions import REGIONS
from aiace_node.store.events import recent_events
from aiace_node.store.qa import QaMap
from tests.qa.shapes import cord, ellipse, ellipsoid, grid_of, shifted
from tests.qa.studies import Study, write_pair

GRID = grid_of(slice_mm=3, pixel_mm=1.5, height_mm=180)
HOSTILE = "=<img src=x onerror=alert(1)></script>"
CASES = 12


def lobed(contours, lobe_mm):
    """Pushed out towards the patient's left."""
    return {
        z: [p + np.outer((p[:, 0] - 50.3).clip(0) / 14, (lobe_mm, 0)) for p in plane]
        for z, plane in contours.items()
    }


@pytest.fixture(scope="module")
def department(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("department"))
    for number in range(CASES):
        gland, small = ellipsoid(GRID, (14, 12 + number / 3, 18)), ellipsoid(GRID, 7)
        top = 50 + number % 5
        automatic = {
            "SpinalCord": cord(GRID, 12, top),
            "Parotid_L": gland,
            "Eye": small,
            "Larynx": small if number % 4 else {},
            HOSTILE: small,
        }
        adjusted = {
            "SpinalCord": cord(GRID, 2, top),
            "Parotid_L": lobed(gland, (4, -4, 0)[number % 3]),
            "Eye": shifted(small, 0.9),
            "Larynx": small,
            f"GTV Specimen QA-{number:04}": small,
        }
        if number > 2:
            adjusted[HOSTILE] = small
        write_pair(
            study.root,
            number,
            GRID,
            automatic,
            adjusted,
            version="1" if number < 8 else "2",
            observer=("Observer A", "@<b>B</b>", "")[number % 3],
            PatientName="Test^Specimen",
            ProtocolName="Neck" if number else "Brain",
        )
    assert study.import_pairs() == 0
    assert study.run("report", "--out", study.root / "out" / "qa.html") == 0
    return study


def table(study, name, stem="qa"):
    with (study.root / "out" / f"{stem}-{name}.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def organ(report, name):
    return next(each for each in report.organs if each.name == name)


def test_the_findings_are_the_habits_and_nothing_else(department):
    findings = department.report().findings
    assert {(f.kind, f.organ, f.where, f.cases) for f in findings} == {
        ("systematic", "SpinalCord", ("caudal",), CASES),
        ("variable", "Parotid_L", ("lateral",), CASES),
        ("small", "Eye", (), CASES),
        ("missed", "Larynx", (), CASES),
        ("rejected", HOSTILE, (), CASES),
    }
    assert len(findings) == 5
    assert findings[0].text == "Lengthened by a median of 30 mm."


def test_a_lengthened_cord_is_mapped_caudally_and_nowhere_else(department):
    (surface,) = organ(department.report(), "SpinalCord").maps
    caudal = surface.regions == REGIONS.index("caudal")
    assert surface.median_mm[caudal].max() == pytest.approx(30, abs=0.5)
    assert not surface.p90_mm[~caudal].any()
    rows = [row for row in table(department, "summary") if row["organ"] == "SpinalCord"]
    regions = {row["name"]: float(row["median_mm"]) for row in rows if row["by"] == "region"}
    assert regions.pop("caudal") > 10
    assert regions == dict.fromkeys(["cranial", "anterior", "posterior", "lateral"], 0)


def test_observers_are_told_apart(department):
    spreads = organ(department.report(), "Parotid_L").by_observer
    assert spreads["Observer A"].p90_mm > 2 > -2 > spreads["@<b>B</b>"].p10_mm
    assert spreads["unknown"] == (4, 0, 0, 0)


def test_missed_deleted_and_added_are_counted_apart(department):
    assert department.report().counts == {
        "edited": 12 + 8 + 12,
        "unchanged": 4 + 9 + 9,
        "missed": 3,
        "deleted": 3,
        "added": 12,
    }


@pytest.mark.parametrize(
    ("filters", "numbers"),
    [
        ({"since": date(2026, 1, 14), "until": date(2026, 1, 15)}, [10, 11]),
        ({"model_version": "2"}, [9, 10, 11, 12]),
        ({"protocol": "brain"}, [1]),
        ({"observer": "Observer A", "model_version": "1", "approval": "unapproved"}, [1, 4, 7]),
        ({"approval": "APPROVED"}, []),
    ],
)
def test_filters(department, filters, numbers):
    report = department.report(**filters)
    assert [case.number for case in report.cases] == numbers
    assert all(surface.cases <= len(numbers) for each in report.organs for surface in each.maps)


def test_too_few_cases_says_so_and_concludes_nothing(department):
    page = department.root / "out" / "few.html"
    assert department.run("report", "--out", page, "--until", "2026-01-10") == 0
    assert "Too few cases to judge the corrections" in page.read_text()
    assert not department.report(until=date(2026, 1, 10)).findings


def test_no_patient_is_identified_unless_that_is_asked_for(department):
    identifier = re.compile(r"QA-00\d\d|Specimen|1\.2\.826\.")
    written = list((department.root / "out").glob("qa*"))
    assert len(written) == 4
    assert not [path for path in written if identifier.search(path.read_text())]
    page = department.root / "out" / "named.html"
    assert department.run("report", "--out", page, "--identify") == 0
    assert "(QA-0000)" in page.read_text()
    assert table(department, "structures", "named")[0]["patient_name"] == "Test^Specimen"


def test_names_stay_text_in_the_spreadsheets(department):
    rows = table(department, "structures")
    assert f"'{HOSTILE}" in {row["organ"] for row in rows}
    assert "'@<b>B</b>" in {row["observer"] for row in rows}
    assert min(float(row["p10_mm"]) for row in rows if row["p10_mm"]) < -2


def test_the_page_works_offline_in_a_browser(department, browser):
    page = browser.new_page(offline=True)
    complaints = []
    for event in ("pageerror", "dialog", "requestfailed"):
        page.on(event, lambda what: complaints.append(what))
    page.on("console", lambda message: message.type == "error" and complaints.append(message))
    page.goto((department.root / "out" / "qa.html").as_uri())
    assert page.locator("h2", has_text="Figure").count() == 4
    assert page.locator("#organs tbody th").first.inner_text() == HOSTILE
    assert page.locator("img").count() == 0

    def strongest(name, k):
        """Where on canvas `k` of an organ the colour is strong, as shares of its side."""
        canvas = page.locator("figure[data-surface]", has_text=name).locator("canvas").nth(k)
        page.evaluate("new Promise((done) => setTimeout(done))")
        return canvas, canvas.evaluate("""(canvas) => {
            const side = canvas.width;
            const {data} = canvas.getContext("2d").getImageData(0, 0, side, side);
            const at = [...Array(side * side).keys()]
                .filter((i) => data[4 * i] > data[4 * i + 1] + 28);
            const mean = (f) => at.reduce((sum, i) => sum + f(i), 0) / at.length / side;
            return [mean((i) => i % side), mean((i) => i / side)];
        }""")

    page.get_by_role("button", name="Anterior").click()
    assert strongest("SpinalCord", 0)[1][1] > 0.8, "caudal is at the bottom"
    canvas, (x, _) = strongest("Parotid_L", 1)
    assert x > 0.6, "seen from the front, the patient's left is on the right"
    canvas.hover()
    box = canvas.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2 - 257, box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()
    assert strongest("Parotid_L", 1)[1][0] < 0.4, "half a turn puts it on the left"
    assert not complaints


def test_each_case_is_registered_once(department, monkeypatch):
    monkeypatch.setattr(atlas, "register", lambda *_: pytest.fail("registered again"))
    assert department.import_pairs() == 0
    assert department.run("report", "--out", department.root / "again.html") == 0
    assert len(department.report().cases) == CASES


def test_the_reference_is_the_case_of_median_volume_or_those_chosen(study, capsys):
    ring = {z: [ellipse(50, 50, 22), ellipse(50, 50, 12)] for z in GRID.z_mm[10:16].tolist()}
    shapes = [ellipsoid(GRID, radius) for radius in (21, 14, 19, 22, 20)] + [ring, ring]
    for number, shape in enumerate(shapes):
        write_pair(study.root, number, GRID, {"Cavity": shape}, {"Cavity": shape})
    study.import_pairs()

    def maps():
        return [(m.case_number, m.cases, m.flagged) for m in study.report().organs[0].maps]

    assert maps() == [(3, 5, [6, 7])]
    assert study.run("reference", "cavity", 5, 6) == 0
    assert study.run("report", "--out", study.root / "qa.html") == 0
    assert maps() == [(5, 5, []), (6, 2, [])]
    assert study.run("reference", "Cavity", 99) == 1
    assert "case 99 has no measured Cavity" in capsys.readouterr().err
    assert study.run("reference", "Cavity") == 0
    assert maps() == [(3, 5, [6, 7])]
    with study.store.read() as session:
        assert len(session.scalars(select(QaMap)).all()) == 7


def test_a_planted_drift_raises_one_event_and_names_the_new_model(study):
    grid = grid_of(height_mm=30, pixel_mm=2)
    sizes = np.random.default_rng(0).uniform(0, 1.2, 36) + 1.5 * (np.arange(36) >= 22)
    for number, size in enumerate(sizes):
        old, new = ({"Lens": {z: [ellipse(50, 50, r)] for z in (6.0, 9.0)}} for r in (5, 5 + size))
        write_pair(study.root, number, grid, old, new, version="1" if number < 22 else "2")
    study.import_pairs()
    assert study.run("report", "--out", study.root / "qa.html") == 0
    with study.store.read() as session:
        (event,) = recent_events(session)
    assert (event.kind, "Lens was corrected more" in event.message) == ("drift", True)
    finding = study.report().findings[0]
    assert finding.kind == "drift"
    assert "The model had changed to model 2." in finding.text
    assert (study.root / "qa.html").read_text().count('<path class="model"') == 1


def test_import_says_what_it_could_not_use_and_takes_the_rest(study, capsys):
    ball = {"Ball": ellipsoid(GRID, 8)}
    for number in range(5):
        write_pair(study.root, number, GRID, ball, ball)
    shutil.rmtree(study.root / "ct" / "1")
    (study.root / "automatic" / "2.dcm").unlink()
    for damaged in (study.root / "ct" / "3" / "0000.dcm", study.root / "adjusted" / "4.dcm"):
        damaged.write_bytes(damaged.read_bytes()[:-3000])
    (study.root / "adjusted" / "notes.txt").write_text("not DICOM")
    assert study.import_pairs("--model-version", "Vendor 3") == 1
    out, err = capsys.readouterr()
    assert "1 paired, 3 not paired" in out
    assert "0000.dcm" in err and "4.dcm" in err
    report = study.report()
    assert [case.model_version for case in report.cases] == ["Vendor 3"]
    assert [item.reason for item in reversed(report.unpaired)] == [
        "Its CT series is not in the CT folder.",
        "There is no automatic structure set of its CT series and patient.",
        "An image of its CT series is damaged.",
    ]


def test_new_aliases_reach_old_pairs(study):
    write_pair(study.root, 0, GRID, {"Cord": cord(GRID, 2, 9)}, {"Myelon": cord(GRID, 2, 9)})
    study.import_pairs()
    assert study.report().counts == {"deleted": 1, "added": 1}
    study.config.write_text('qa.aliases.SpinalCord = ["Cord", "Myelon"]')
    assert study.run("remeasure") == 0
    (only,) = study.report().organs
    assert (only.name, only.counts["unchanged"], only.maps[0].cases) == ("SpinalCord", 1, 1)


def test_an_empty_store_says_how_to_begin(study):
    assert study.run("report", "--out", study.root) == 0
    assert "No reviewed case has come back yet" in (study.root / "qa-report.html").read_text()


def test_a_mistyped_filter_is_not_taken_for_a_quiet_month(department, tmp_path, capsys):
    assert department.run("report", "--out", tmp_path / "qa.html", "--protocol", "Nek") != 0
    assert "--protocol: no case has 'Nek'; did you mean Neck?" in capsys.readouterr().err
    assert not (tmp_path / "qa.html").exists()
