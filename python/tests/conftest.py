"""The tests run against an installed wheel. Luffer is JAX's default backend in them, and XLA's is the reference."""

import os

os.environ["JAX_PLATFORMS"] = "luffer,cpu"
os.environ["LUFFER_NO_CACHE"] = "1"
