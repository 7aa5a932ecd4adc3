"""Training. `run.py` is the one loop, and each network's package gives it a `Trainer`."""
