"""The database layer: tables, all SQL, and all code specific to SQLite or Postgres."""
