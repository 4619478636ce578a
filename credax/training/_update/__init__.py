"""One update: its batches, losses and optimiser step."""
