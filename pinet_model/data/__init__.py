"""Clips, datasets and generated scenes, for training and scoring. It imports no network.

`device/` generates `pinet`'s batches in torch. `footage.py`, `layers.py` and `scenes.py` serve
`paper` and `selflow`, with OpenCV.
"""
