"""An XLA-like JIT compiler for CPUs: runs ONNX, TensorFlow and StableHLO models, and serves as a backend for JAX."""

from luffer._native import VERSION as __version__
from luffer._native import Error

__all__ = ["Error", "InferenceSession", "Port", "Session", "State", "__version__", "cache_entries"]

# The command imports this package too, and would wait far longer for NumPy, or even `typing`, than for a compile.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from luffer._session import Port, Session, State, cache_entries
    from luffer.onnxruntime import InferenceSession
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'luffer' has no attribute '{name}'")
        import importlib

        return getattr(
            importlib.import_module("luffer.onnxruntime" if name == "InferenceSession" else "luffer._session"), name
        )

    def __dir__():
        return __all__
