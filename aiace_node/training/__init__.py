"""Data sets, simulated clicks, training and evaluation."""
