"""Tabular features: collects records, infers column types, and encodes cells as sparse rows."""
