"""The short form of `python -m benchmarks.faults`: each kind of fault once."""

from dataclasses import replace

from tests.faults import mistakes, run_storm
from tests.faulty_site import FaultySite


def test_every_series_ends_as_one_whole_structure_set_of_its_own(tmp_path):
    with FaultySite(tmp_path) as site:
        patients, tally = run_storm(site, rounds=3, seed=1)
    assert tally.keys() >= {*site.faults, "sender: aborted"}
    assert mistakes(site, patients) == []

    first, second, *others = patients
    swapped = replace(first, bone_mm=second.bone_mm), replace(second, images=second.images[1:])
    noticed = {why for _, why in mistakes(site, [*swapped, *others])}
    assert noticed >= {"another patient's bone", "other images, or not all"}
