"""nnU-Net v2 models: importing them, and running them as nnU-Net's predictor does."""
