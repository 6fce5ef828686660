"""Per-process in-memory state, which lets classification run without a database call."""
