"""Sample queries, corrections and deletion."""
