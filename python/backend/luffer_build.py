"""Maturin's build backend, with a manylinux tag. Under pip it would give `linux`, which no index accepts."""

import os

from maturin import *

# Without a value, this picks the oldest tag that the library allows.
os.environ.setdefault("MATURIN_PEP517_ARGS", "--compatibility")
