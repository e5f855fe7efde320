"""The `luffer` command."""

import signal
import sys

from luffer import _native


def main() -> None:
    # Python's own handler would have to wait for the command to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.command(["luffer", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
