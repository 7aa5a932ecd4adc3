"""Frames, timing, routing and errors. Nothing here imports torch."""
