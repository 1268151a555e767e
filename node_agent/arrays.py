"""Names for the array types that the whole code base passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

#: Numbers, strings, None, arrays, and lists and dicts of those: what can be sent and saved.
Plain = dict[str, Any]

NO_VALUES: Floats = np.empty(0)
