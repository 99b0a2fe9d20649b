"""The model store, the networks and the inference engine."""
