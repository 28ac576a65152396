"""The process around the command line: `ckptfix` and `python -m ckptfix`."""

import os
import signal
import sys

from ckptfix.cli import main
from ckptfix.collector import seldom_collecting


@seldom_collecting()
def run() -> None:
    # Stop as on Ctrl-C, so that unfinished output is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # `main` has flushed its output, and freeing those objects one by one would only take time.
    os._exit(main(sys.argv[1:]))


if __name__ == "__main__":
    run()
