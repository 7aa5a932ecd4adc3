"""Training of the `paper` network, as the paper describes it."""
