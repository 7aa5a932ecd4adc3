"""The interpolator, its window cache, and the executors that run it on a device."""
