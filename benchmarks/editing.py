"""How good the contours get: the paper's protocol on the real head-neck CT, over HTTP."""

from aiace_node.client import Client
from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.pixels import load_image
from aiace_node.dicom.rtstruct_read import read_structure_set, snap
from aiace_node.geometry.trace import trace
from aiace_node.training.dicom_records import series_record
from aiace_node.training.editor_scores import JITTER_MM, dragging, summarise
from aiace_node.training.protocol import scored_slices, try_organ, try_slice
from benchmarks.harness import print_table, unpacked
from benchmarks.served_ct import served_ct

TRIAL_NAMES = {"BRAIN_STEM": "Brainstem", "PAROTID_LT": "Parotid_L", "PAROTID_RT": "Parotid_R"}


def contours_in(path, grid, names):
    structures = read_structure_set(path).structures
    return {names[s.name]: snap(s, grid)[0].contours for s in structures if s.name in names}


def row(title, edit, truths, starts, **how):
    trials = [
        try_slice(edit, truths[organ], start, index, **how)
        for organ, start in starts.items()
        for index in scored_slices(truths[organ])
    ]
    scores = summarise(trials)
    return (
        title,
        scores["slices"],
        " ".join(f"{dice:.3f}" for dice in scores["dice"]),
        " ".join(f"{mm:.2f}" for mm in scores["hd95_mm"]),
        scores["clicks"],
        f"{scores['failed']:.1%}",
    )


def main():
    folder = unpacked("head-neck")
    series = read_folder(folder / "ct")
    truths, wrong = (series_record(series, folder / n, n).read().masks for n in ("masks", "starts"))
    distorted = {organ: trace(mask) for organ, mask in wrong.items()}
    trial = contours_in(folder / "rtstruct-trial.dcm", series.grid, TRIAL_NAMES)
    with served_ct() as (node, series_uid), Client(node.url, node.token()) as client:
        result = node.store.path(node.history(series_uid).results[0].path)
        automatic = contours_in(result, series.grid, {organ: organ for organ in truths})

        def edit(contours, clicks, spread):
            return client.edit(series_uid, "Organ", contours, clicks, spread=spread)

        slices = [
            row("Distorted starts", edit, truths, distorted),
            row("  with jitter", edit, truths, distorted, jitter_mm=JITTER_MM),
            row("  inside/outside clicks", edit, truths, distorted, by_area=True),
            row("  drag, no network", dragging(load_image(series)), truths, distorted),
            row("head-neck's contours", edit, truths, automatic),
            row("The trial's contours", edit, truths, trial),
        ]
        print_table(("From", "Slices", "Dice, 0-3 clicks", "HD95 mm", "Clicks", "Failed"), slices)
        organs = [
            (
                f"{title}: {organ}",
                *(try_organ(edit, truths[organ], start, s) for s in (False, True)),
            )
            for title, starts in (("Distorted", distorted), ("head-neck", automatic))
            for organ, start in starts.items()
        ]
    for title in "Distorted", "head-neck":
        counts = [clicks for name, *clicks in organs if name.startswith(f"{title}:")]
        organs.append((f"{title}, all", *map(sum, zip(*counts, strict=True))))
    print()
    print_table(("Clicks to a 3D HD95 of 2.5 mm", "Slice by slice", "With spreading"), organs)


if __name__ == "__main__":
    main()
