"""The passes over each rating that a Gibbs sweep makes before and after its solve.

`bias` and `trust` belong to the columns, `own_trust` to the rows. A rating's precision is the two trusts' product.
"""

import numpy as np

from nearkin.arrays import Floats, Ints
from nearkin.kernels.jit import kernel


@kernel
def perturb(
    starts: Ints,
    cols: Ints,
    value: Floats,
    bias: Floats,
    trust: Floats,
    own_trust: Floats,
    weight: Floats,
    noise: Floats,
) -> None:
    """Fill `weight` with precisions, and turn uniform `noise` into targets whose variance is the precision."""
    for row in range(len(own_trust)):
        for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            col = np.uint64(cols[at])
            weight[at] = precision = trust[col] * own_trust[row]
            shake = np.sqrt(np.float32(12) * precision) * (noise[at] - np.float32(0.5))
            noise[at] = precision * (value[at] - bias[col]) + shake


@kernel
def squared_errors(
    starts: Ints, cols: Ints, value: Floats, bias: Floats, trust: Floats, vectors: Floats, other: Floats, out: Floats
) -> None:
    """Each row's sum of squared errors, weighted by the columns' trust."""
    for row in range(len(vectors)):
        total, x, end = np.float32(0), vectors[row], starts[row + 1]
        for at in range(starts[row], end, 2):  # Two at once, which share the loop. An odd last one counts once.
            twin = min(at + 1, end - 1)
            a, b = np.uint64(cols[at]), np.uint64(cols[twin])
            p, q = value[at] - bias[a], value[twin] - bias[b]
            for f in range(len(x)):
                p -= x[f] * other[a, f]
                q -= x[f] * other[b, f]
            total += trust[a] * p * p + np.float32(twin - at) * trust[b] * q * q
        out[row] = total
