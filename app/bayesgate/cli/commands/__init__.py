"""The CLI commands, grouped into one module per topic."""
