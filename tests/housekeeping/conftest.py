from tests.stepped_node import _shared_node, stepped  # noqa: F401
