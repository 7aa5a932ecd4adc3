"""The `pinet` command."""

import math
import os
import signal
import sys
import time
from collections.abc import Sequence
from importlib.metadata import version
from io import TextIOWrapper
from threading import Timer

from cyclopts import App

from ..core.errors import PINetError
from .evaluate import evaluate, evaluate_flow
from .train import DEFAULTS, train

app = App(
    name="pinet",
    help="Video frame interpolation for long gaps.",
    version=lambda: version("pinet"),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
# Loaded when they are run, so that training and scoring work without PyAV.
for _name, _help in {
    "demo": "Make a slow-motion video from a generated sample.",
    "interpolate": "Raise a video's frame rate, or slow it down.",
    "compare": "Show source, result and motion side by side, before a long job.",
    "batch": "Interpolate many videos, or a long one in chunks, on several workers.",
    "setup": "Set up vspipe for this Python, and report the versions, device and plugin.",
    "publish": "Upload a model and its model card to your Hugging Face Hub repository.",
}.items():
    app.command(f"{__name__}.{_name}:{_name}", name=_name, help=_help)
app.command(train, help_epilogue=DEFAULTS)
app.command(evaluate, name="eval")
app.command(evaluate_flow, name="eval-flow")


_RETRY_SECONDS = 10


def _install_signal_handlers() -> None:
    """Make SIGTERM, SIGHUP and Windows' Ctrl-Break clean up as Ctrl-C does."""
    last_raised = -math.inf

    def raise_interrupt(number: int, _: object) -> None:
        nonlocal last_raised
        # A closing terminal sends SIGHUP twice, and the second must not abort the clean-up.
        if time.monotonic() - last_raised < _RETRY_SECONDS / 2:
            return
        last_raised = time.monotonic()
        retry = Timer(_RETRY_SECONDS, signal.raise_signal, [number])  # a library can swallow it
        retry.daemon = True
        retry.start()
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, raise_interrupt)
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, raise_interrupt)
    elif signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, raise_interrupt)


def _discard_unwritable_output() -> None:
    """Otherwise Python's last flush of stdout fails too, prints that, and exits with 120."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), sys.stdout.fileno())


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Bad input ends it with one line, not a traceback."""
    _install_signal_handlers()
    if isinstance(sys.stdout, TextIOWrapper):  # on Windows a pipe has a legacy code page
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments)
    except (PINetError, OSError) as error:
        _discard_unwritable_output()
        sys.exit(f"pinet: {error}")
    except KeyboardInterrupt:
        print("pinet: interrupted", file=sys.stderr)
        sys.exit(130)
