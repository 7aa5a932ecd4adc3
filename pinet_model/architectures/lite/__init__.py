"""The `lite` architecture: a small network that refines flow hypotheses from OpenCV's DIS.

`model.py` runs the stages in order, and docs/lite.md lists them. Lengths in cells are on the motion
grid, which has a quarter of the analysis size. Unnamed factors on a network's inputs only bring
them to a similar range; the weights were trained with them.
"""
