"""What makes `vmap` the fast path: loops that keep every lane busy, in a layout that vectorises."""

from quantal.lanes.layout import map_lanes_last
from quantal.lanes.loop import Loop, blockwise, each, first_few, run
from quantal.lanes.schedule import unrolling

__all__ = ["Loop", "blockwise", "each", "first_few", "map_lanes_last", "run", "unrolling"]
