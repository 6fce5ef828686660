"""The classification path that all front ends share. It makes no database calls."""
