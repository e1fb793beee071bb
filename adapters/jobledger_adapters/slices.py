"""Cuts a large removal into calls that each hold the store only briefly."""

from collections.abc import Awaitable, Callable


async def remove_in_slices(remove: Callable[[int], Awaitable[int]], limit: int, most: int) -> int:
    """Asks `remove` for up to `most` at a time, until `limit` are gone or nothing is left."""
    total = 0
    while total < limit:
        size = min(limit - total, most)
        removed = await remove(size)
        total += removed
        if removed < size:
            break
    return total
