"""The `abreast` command. It parses, calls the API and prints."""

import signal
import sys

from abreast.cli.commands import app
from abreast.errors import InputError, RunError

BAD_INPUT, FAILED_RUN = 2, 1


def main() -> None:
    # Unwind on SIGTERM as on Ctrl-C, so that workers are ended and partial files removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="abreast")
    except (InputError, RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError | PermissionError) else FAILED_RUN)
