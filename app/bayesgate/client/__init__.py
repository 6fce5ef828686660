"""The Python client. It imports neither numba nor the server."""

from bayesgate.client.client import Client

__all__ = ["Client"]
