"""A hash table that numbers keys in the order in which they first appear."""

from nearkin.arrays import Ints
from nearkin.kernels.jit import kernel
from nearkin.kernels.prefetch import prefetch

AHEAD = 24  # Keys between asking for a slot and reading it.


@kernel
def number(keys: Ints, slots: Ints, count: int, rows: Ints, firsts: Ints) -> int:
    """Fill `rows` (n,) for `keys` (n,), and `firsts` with the positions of new keys. Return the new count.

    Linear probing (Knuth, The Art of Computer Programming, 6.4). `slots` is (a power of two, 2) and never full.
    A slot holds a key and its row, or -1 for its row while it is free.
    """
    mask, before = len(slots) - 1, count
    for at in range(len(keys)):
        prefetch(slots, keys[min(at + AHEAD, len(keys) - 1)] & mask)
        slot = keys[at] & mask
        while slots[slot, 0] != keys[at] and slots[slot, 1] >= 0:
            slot = (slot + 1) & mask
        if slots[slot, 1] < 0:
            slots[slot, 0], slots[slot, 1], firsts[count - before] = keys[at], count, at
            count += 1
        rows[at] = slots[slot, 1]
    return count
