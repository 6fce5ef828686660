"""Patch `time.time` at interpreter startup in the servers of the simulation. See clock.py."""

import mmap
import os
import time
from pathlib import Path

with Path(os.environ["FORUM_CLOCK"]).open("rb") as _file:
    _offset = memoryview(mmap.mmap(_file.fileno(), 0, access=mmap.ACCESS_READ)).cast("d")
_real_time = time.time
time.time = lambda: _real_time() + _offset[0]
