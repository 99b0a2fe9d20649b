"""The whole flow on one machine: a scanner, the node and a planning system, on loopback."""
