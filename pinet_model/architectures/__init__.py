"""The networks, and the interface (`base.py`) through which the runtime serves them.

In each package `model.py` is the `nn.Module`. In all but the flow estimator `selflow`,
`architecture.py` implements that interface. Many tensors are batches of 2B: all first frames of B
pairs, then all second frames.
"""
