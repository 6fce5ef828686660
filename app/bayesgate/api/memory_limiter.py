"""A per-process limit on the memory used by in-flight requests.

The functions here keep their state in the ASGI scope, under these keys:

- `memory_limiter`: the process's `MemoryLimiter`, set by `RequestMiddleware`.
- `caller`: the id of the request's API key, set by authentication.
- `required_bytes`: the total passed to `reserve_memory` so far.
- `reservation`: the request's `_Reservation`. Small requests have none.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from starlette.types import Scope

from bayesgate.api.errors import RETRY_AFTER_SECONDS
from bayesgate.errors import UnavailableError
from bayesgate.settings import Settings

type _KeyId = str | None  # All unauthenticated requests share the quota of None.

# A request up to this size needs no reservation: a connection's buffers are already as large.
_MAX_UNRESERVED_BYTES = 2**16
_MAX_WAITERS_PER_KEY = 500


@dataclass(slots=True, eq=False)
class _Reservation:
    key_id: _KeyId
    byte_count: int = 0


class _Waiter(NamedTuple):
    requested_bytes: int
    granted: asyncio.Event


class MemoryLimiter:
    """Admission control for request memory. It must be used only from the event loop.

    A reservation may grow while all other reservations total at most `settings.work_bytes`, and
    the others of the same API key total at most half of that. Its own size is excluded, so a
    request of any size is eventually admitted and the last one admitted can always finish. This
    prevents deadlock.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._reserved_bytes = Counter[_KeyId]()
        self._waiter_counts = Counter[_KeyId]()
        self._waiters: dict[_Reservation, _Waiter] = {}

    async def grow_reservation(self, reservation: _Reservation, byte_count: int) -> None:
        """Wait for capacity, then set `reservation` to `byte_count`.

        Raise `UnavailableError` after `settings.work_wait_seconds`, or immediately if the API key
        already has `_MAX_WAITERS_PER_KEY` waiting requests.
        """
        if self.has_capacity(reservation):
            self._set_byte_count(reservation, byte_count)
            return
        if self._waiter_counts[reservation.key_id] >= _MAX_WAITERS_PER_KEY:
            raise build_busy_error(self.settings)
        granted = asyncio.Event()
        self._waiters[reservation] = _Waiter(byte_count, granted)
        self._waiter_counts[reservation.key_id] += 1
        try:
            await asyncio.wait_for(granted.wait(), self.settings.work_wait_seconds)
        except TimeoutError:
            raise build_busy_error(self.settings) from None
        finally:
            self._waiters.pop(reservation, None)
            self._waiter_counts[reservation.key_id] -= 1

    def resize_reservation(self, reservation: _Reservation, byte_count: int) -> None:
        """Set `reservation` to `byte_count` without waiting, and wake the waiters that now fit."""
        self._set_byte_count(reservation, byte_count)
        for pending_reservation, waiter in list(self._waiters.items()):
            if self.has_capacity(pending_reservation):
                self._set_byte_count(pending_reservation, waiter.requested_bytes)
                del self._waiters[pending_reservation]
                waiter.granted.set()

    def has_capacity(self, reservation: _Reservation) -> bool:
        """Return whether `reservation` may grow without waiting."""
        max_bytes = self.settings.work_bytes
        return (
            self._reserved_bytes[reservation.key_id] - reservation.byte_count <= max_bytes // 2
            and self._reserved_bytes.total() - reservation.byte_count <= max_bytes
        )

    def _set_byte_count(self, reservation: _Reservation, byte_count: int) -> None:
        self._reserved_bytes[reservation.key_id] += byte_count - reservation.byte_count
        reservation.byte_count = byte_count
        if not self._reserved_bytes[reservation.key_id]:
            del self._reserved_bytes[reservation.key_id]


def get_memory_limiter(scope: Scope) -> MemoryLimiter:
    limiter: MemoryLimiter = scope["memory_limiter"]
    return limiter


async def reserve_memory(scope: Scope, additional_bytes: int) -> None:
    """Wait until the request may use `additional_bytes` more memory.

    `RequestMiddleware` releases the reservation when the request ends.
    """
    required_bytes = scope.get("required_bytes", 0) + additional_bytes
    scope["required_bytes"] = required_bytes
    if required_bytes > _MAX_UNRESERVED_BYTES:
        await get_memory_limiter(scope).grow_reservation(_ensure_reservation(scope), required_bytes)


def has_memory_capacity(scope: Scope) -> bool:
    """Return whether the request could reserve memory without waiting."""
    return get_memory_limiter(scope).has_capacity(_ensure_reservation(scope))


def set_reservation(scope: Scope, byte_count: int) -> None:
    """Set the request's memory reservation to `byte_count`, and wake the waiters that now fit."""
    get_memory_limiter(scope).resize_reservation(_ensure_reservation(scope), byte_count)


def _ensure_reservation(scope: Scope) -> _Reservation:
    """Return the request's reservation, creating it if needed. Its `key_id` is fixed from then."""
    reservation: _Reservation = scope.setdefault("reservation", _Reservation(scope.get("caller")))
    return reservation


def build_busy_error(settings: Settings) -> UnavailableError:
    return UnavailableError(
        "server_busy",
        f"Request memory limit reached (BAYESGATE_WORK_BYTES={settings.work_bytes}). "
        f"Retry after {RETRY_AFTER_SECONDS} seconds.",
    )
