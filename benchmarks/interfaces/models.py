"""Models: training on four corrected OpenKBP cases, taking models into use, and an extra worker."""

from aiace_node.qa.archive import load_cases
from aiace_node.training.patches import PATCH
from benchmarks import learning
from benchmarks.harness import data_folder
from benchmarks.interfaces import floors
from benchmarks.interfaces.calls import NETWORK, RECORDS, command
from benchmarks.interfaces.commands import plain
from benchmarks.interfaces.floors import seconds
from tests.models.nnunet_folder import Folder
from tests.node import PlanningSystem, RunningNode
from tests.pipeline.test_workers import ExtraWorker
from tests.postgres import Postgres

CASES, STEPS = 4, 100
GIVEN = f"{CASES} cases"


def with_pairs(folder, node):
    config, candidate = ("--config", node.config), folder / "candidate"
    libraries = f"{NETWORK}, sqlalchemy.orm"
    tuning = "--pairs", "--from", "head-neck", "--held-out", 0, "--steps", STEPS
    taken = command("train", *tuning, "--out", candidate, *config)
    floor_s = floors.importing(libraries) + STEPS * floors.training("head-neck", (2, *PATCH))
    yield "train", f"{GIVEN}, {STEPS} steps", taken, "imports + forward and backward", floor_s
    sarcomas = data_folder() / "sarcoma" / "validation"
    taken = command("train", sarcomas, "--editor", "--steps", STEPS, "--out", folder / "editor")
    floor_s = floors.importing(NETWORK) + STEPS * floors.training("aiace", (24, 64, 64))
    yield (
        "train --editor",
        f"8 cases, {STEPS} steps",
        taken,
        "imports + forward and backward",
        floor_s,
    )

    unseen = data_folder() / "openkbp" / "validation"
    taken = command("models", "compare", candidate, unseen, "--with", "head-neck", *config)
    floor_s = floors.importing(NETWORK) + 2 * 33 * floors.forward("head-neck", (64, 80, 96))
    yield "models compare", "33 cases", taken, "imports + forward passes", floor_s
    yield plain("models promote", libraries, candidate, "--as", "head-neck", *config)
    yield plain("models undo", RECORDS, "head-neck", *config)
    taken = command("qa", "export", "--out", folder / "export", *config)
    yield "qa export", GIVEN, taken, "imports", floors.importing(f"{libraries}, nibabel")


def importing(folder):
    nnunet = Folder(folder / "nnunet")
    arguments = nnunet.path, "--orientation", "LPS", "--out", folder / "imported"
    yield plain(
        "models import", f"{NETWORK}, dynamic_network_architectures.architectures.unet", *arguments
    )


def rows(folder):
    options = {"rules": {"all": learning.RULE}}
    with (
        Postgres() as postgres,
        PlanningSystem() as tps,
        RunningNode(folder / "node", tps, database_url=postgres.new_database(), **options) as node,
    ):
        for _, case in zip(range(CASES), learning.whole_parotids("train"), strict=False):
            learning.correct(node, tps, case)
        node.wait_until(lambda: len(load_cases(node.store)) == CASES)
        yield from with_pairs(folder, node)
        with ExtraWorker(node.config, folder / "worker.log") as worker:
            taken = seconds(lambda: worker.wait_for("model head-neck is on"))
        floor_s = floors.importing(f"{NETWORK}, sqlalchemy.orm, dbos, psycopg, pynetdicom")
        yield "worker, until ready", "", taken, "imports", floor_s
    yield from importing(folder)
