"""Whether one method did better than another by more than chance."""

from collections.abc import Sequence

import numpy as np
from scipy import stats


def paired_p(first: Sequence[float], second: Sequence[float]) -> float:
    """Wilcoxon's signed-rank test, two-sided."""
    gaps = np.subtract(first, second)
    return float(stats.wilcoxon(gaps).pvalue) if gaps.any() else 1.0
