"""`aiace-node serve`."""

from aiace_node.cli.options import DEFAULT_CONFIG, Config


def serve(config: Config = DEFAULT_CONFIG) -> None:
    """Run the node: receive, segment, deliver, and serve the editor."""
    from aiace_node.service import supervisor

    supervisor.serve(config)
