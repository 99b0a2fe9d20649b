"""`aiace-node check`."""

from typing import Annotated

import typer

from aiace_node.cli.options import DEFAULT_CONFIG, Config
from aiace_node.errors import InputError


def check(
    webhook: Annotated[bool, typer.Option("--webhook", help="Also post a test to it.")] = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Validate settings and rules, load the models, and try the disk and each destination.

    A destination that is down is only a warning, since deliveries wait for it.
    """
    from aiace_node.service.checkup import examine
    from aiace_node.service.webhook import post_test
    from aiace_node.settings import load_settings

    failures = 0
    for finding in examine(config):
        print(f"{finding.level:<8} {finding.subject}: {finding.text}", flush=True)
        failures += finding.level == "FAILED"
    if failures:
        raise InputError(f"{config}: the node cannot run like this; see the FAILED lines")
    if webhook:
        post_test(load_settings(config))
        print(f"{'ok':<8} webhook: it took the test")
