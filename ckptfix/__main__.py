"""The process around the command line: `ckptfix` and `python -m ckptfix`."""

import gc
import os
import signal
import sys

from ckptfix.cli import main


def run() -> None:
    # Syntax trees and tensor indices are many small objects that live until the end.
    gc.set_threshold(200_000, 50, 100)
    # Stop as on Ctrl-C, so that unfinished output is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # `main` has flushed its output, and freeing those objects one by one would only take time.
    os._exit(main(sys.argv[1:]))


if __name__ == "__main__":
    run()
