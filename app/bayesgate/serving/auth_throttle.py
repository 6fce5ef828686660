"""Rate limiting of authentication failures for keys that are short enough to brute-force."""

_INTERVAL_SECONDS = 0.5
_BURST_SIZE = 10  # Failures allowed without a delay, so that a mistyped key is rejected at once.
_MAX_DELAY_INTERVALS = 10  # Bounds how long a flood of requests occupies memory and connections.


class AuthFailureThrottle:
    """A leaky bucket shared by all clients: a proxy hides addresses, and an attacker rotates them.

    Only failed attempts are delayed, so a brute-force attack cannot slow down a valid key.
    """

    def __init__(self, interval_seconds: float = _INTERVAL_SECONDS) -> None:
        self._interval_seconds = interval_seconds
        self._last_slot_at = float("-inf")

    def reserve_delay(self, now: float) -> float:
        """Reserve the next time slot and return the seconds until it. Not thread-safe."""
        interval = self._interval_seconds
        slot_at = max(self._last_slot_at, now - _BURST_SIZE * interval) + interval
        self._last_slot_at = min(slot_at, now + _MAX_DELAY_INTERVALS * interval)
        return max(self._last_slot_at - now, 0)
