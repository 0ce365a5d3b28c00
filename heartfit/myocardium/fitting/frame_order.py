"""The order in which the frames of a cine are fitted: coarse to fine in time, by bisecting the periodic cycle.

Each frame starts between two fitted frames. So errors do not accumulate along the cycle, the last frame joins the
first, and the frames of one level do not depend on each other.
"""

from collections import deque


def plan_frame_order(frame_count: int) -> dict[int, tuple[int, ...]]:
    """Map each frame's index, in fitting order, to the signed offsets of the earlier fits from which it starts.

    Frame 0 has none, and every other frame has one on each side. Offsets apply modulo `frame_count`.
    """
    offsets_by_index: dict[int, tuple[int, ...]] = {0: ()}
    intervals = deque([(0, frame_count)])
    while intervals:
        start, stop = intervals.popleft()
        if stop - start > 1:
            middle = (start + stop) // 2
            offsets_by_index[middle] = (start - middle, stop - middle)
            intervals += [(start, middle), (middle, stop)]
    return offsets_by_index
