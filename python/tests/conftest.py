"""The tests run against an installed wheel. Luffer is JAX's default backend in them, and XLA's is the reference."""

import os
import signal

os.environ["JAX_PLATFORMS"] = "luffer,cpu"
os.environ["LUFFER_NO_CACHE"] = "1"

# A shell starts its background jobs with Ctrl-C ignored, and their children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
