"""Names for the NumPy arrays that the stages pass to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Strings = NDArray[np.object_]
Array = NDArray[Any]
