"""Queries, one module per entity. Each runs in the transaction of the connection passed in."""
