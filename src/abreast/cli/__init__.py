"""The `abreast` command. It parses, calls the API and prints."""

import gc
import signal
import sys
import time
from contextlib import nullcontext, redirect_stdout

from abreast import torchrun
from abreast.cli.commands import app
from abreast.errors import InputError, RunError

BAD_INPUT, FAILED_RUN = 2, 1


def main() -> None:
    # Importing PyTorch would set off several full collections, which find nothing.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    # Unwind on SIGTERM as on Ctrl-C, so that workers are ended and partial files removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with nullcontext() if torchrun.speaks() else redirect_stdout(None):
            app(prog_name="abreast")
    except (InputError, RunError, OSError) as error:
        time.sleep(0 if torchrun.speaks() else torchrun.SECONDS_FOR_FIRST_TO_SPEAK)
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError | PermissionError) else FAILED_RUN)
