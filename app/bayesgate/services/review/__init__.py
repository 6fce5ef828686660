"""The review queue, the decision feed, webhooks and moderation rules."""
