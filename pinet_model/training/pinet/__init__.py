"""The training task of the `pinet` network: its batches, losses and optimiser."""
