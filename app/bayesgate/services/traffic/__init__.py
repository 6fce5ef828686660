"""Persistence of live traffic: counts, queued posts, campaign signatures and shadow scores."""
