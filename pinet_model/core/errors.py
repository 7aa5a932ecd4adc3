"""The errors that PINet raises for bad input. Their messages are one line, meant for users."""


class PINetError(ValueError):
    """An argument, file or frame that PINet cannot work with."""


class WeightsError(PINetError):
    """A model that cannot be found, or a file that is not a whole PINet model."""
