"""`aiace-node serve` and `aiace-node worker`."""

import os
from typing import Annotated

import typer

from aiace_node.cli.options import DEFAULT_CONFIG, Config


def serve(config: Config = DEFAULT_CONFIG) -> None:
    """Run the node: receive, segment, deliver, and serve the editor."""
    from aiace_node.service import supervisor

    supervisor.serve(config)


def worker(
    config: Config = DEFAULT_CONFIG,
    gpu: Annotated[
        int | None, typer.Option(min=0, help="Which GPU to use, as nvidia-smi numbers them.")
    ] = None,
) -> None:
    """Segment for a node on another machine, through its PostgreSQL and its data folder."""
    from aiace_node.service import supervisor

    if gpu is not None:
        os.environ.update(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES=str(gpu))
    supervisor.lend_a_worker(config)
