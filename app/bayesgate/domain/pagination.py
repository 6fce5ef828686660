"""Keyset pagination, in which the cost of a page does not depend on its offset."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class PageRequest:
    """A request for up to `limit` items after the position `cursor`."""

    limit: int = 100
    cursor: int | None = None


@dataclass(frozen=True)
class Page[T]:
    """A page of items. `next` is the cursor of the next page, or null on the last page."""

    items: list[T]
    next: str | None

    def map_items[U](self, convert: Callable[[T], U]) -> Page[U]:
        """Return a page with `convert` applied to each item, and the same cursor."""
        return Page([convert(item) for item in self.items], self.next)
