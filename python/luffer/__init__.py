"""An XLA-like JIT compiler for CPUs: runs ONNX, TensorFlow and StableHLO models, and serves as a backend for JAX."""

from luffer._native import VERSION as __version__
from luffer._native import Error
from luffer._session import Port, Session

__all__ = ["Error", "Port", "Session", "__version__"]
