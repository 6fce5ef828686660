"""Simulate fourteen days of a forum, with moderators and a spam campaign."""
