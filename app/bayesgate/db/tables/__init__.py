"""Table definitions. Times are Unix timestamps, which both databases store identically."""

# Importing every module here ensures that `common.metadata` lists every table.
from bayesgate.db.tables import registry, review, samples

__all__ = ["registry", "review", "samples"]
