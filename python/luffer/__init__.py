"""An XLA-like JIT compiler for CPUs: runs ONNX, TensorFlow and StableHLO models, and serves as a backend for JAX."""

from luffer._native import VERSION as __version__
from luffer._native import Error

__all__ = ["Error", "Port", "Session", "State", "__version__"]

# The command imports this package too, and would wait far longer for NumPy, or even `typing`, than for a compile.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from luffer._session import Port, Session, State
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'luffer' has no attribute '{name}'")
        from luffer import _session

        return getattr(_session, name)

    def __dir__():
        return __all__
