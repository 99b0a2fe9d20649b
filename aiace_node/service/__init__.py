"""The supervisor behind `aiace-node serve`, and its processes."""
