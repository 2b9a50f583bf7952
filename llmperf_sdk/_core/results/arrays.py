"""NumPy and its types. It is imported when the first figure is computed, which is after the run."""

from typing import TYPE_CHECKING, Any, TypeAlias

from llmperf_sdk._core.lazy import LazyModule

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    AnyArray: TypeAlias = NDArray[Any]
    BoolArray: TypeAlias = NDArray[np.bool_]
    CountArray: TypeAlias = NDArray[np.uint32]
    FloatArray: TypeAlias = NDArray[np.float64]
    IndexArray: TypeAlias = NDArray[np.intp]
else:
    np = LazyModule("numpy")
    AnyArray = BoolArray = CountArray = FloatArray = IndexArray = Any

__all__ = ["AnyArray", "BoolArray", "CountArray", "FloatArray", "IndexArray", "np"]
