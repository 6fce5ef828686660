"""Simulate the passage of days without modifying the service.

The servers run the installed command. `startup/sitecustomize.py`, which is on their PYTHONPATH,
patches `time.time` to add an offset that this process writes to a memory-mapped file.
"""

import os
import struct
import time
from pathlib import Path

_SECONDS_PER_DAY = 24 * 3600


class SimulatedClock:
    """Controls `time.time` in every Python subprocess started after construction."""

    def __init__(self, directory: Path) -> None:
        self._offset_path = directory / "offset"
        self._offset_path.touch()
        self._start_time = (time.time() // _SECONDS_PER_DAY + 1) * _SECONDS_PER_DAY
        self.set_time(0)
        paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        os.environ["FORUM_CLOCK"] = str(self._offset_path)

    def set_time(self, elapsed_days: float) -> None:
        """Set the time to `elapsed_days` after the first midnight UTC following construction."""
        simulated_time = self._start_time + elapsed_days * _SECONDS_PER_DAY
        with self._offset_path.open("r+b") as file:
            file.write(struct.pack("d", simulated_time - time.time()))
