"""The order of a data set's rows in each epoch, worked out one place at a time."""

import hashlib

_ROUNDS = 8


def row_at(place: int, size: int, *key: int) -> int:
    """Returns the row at a place in an endless run of epochs, each a shuffle of `range(size)`.

    The shuffle is a Feistel network, so it needs no memory and a run can resume anywhere in it.
    """
    epoch, row = divmod(place, size)
    half = 1 << max(((size - 1).bit_length() + 1) // 2, 2)
    while True:  # It shuffles a larger range, and is applied until it lands within ours.
        left, right = divmod(row, half)
        for number in range(_ROUNDS):
            mixed = hashlib.blake2b(str((*key, epoch, number, right)).encode(), digest_size=8)
            left, right = right, left ^ int.from_bytes(mixed.digest()) % half
        if (row := left * half + right) < size:
            return row
