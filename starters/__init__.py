"""Build the starters in app/bayesgate/starters from public datasets and from `posts/`."""
