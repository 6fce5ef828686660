"""bayesgate: upload labelled samples, train Naive Bayes models, classify."""

from bayesgate.errors import BayesgateError

# Lazy, so that using the client does not load numba, and the server does not load the client.
lazy from bayesgate.client import Client
lazy from bayesgate.local_model import LocalModel, load_model

__all__ = ["BayesgateError", "Client", "LocalModel", "load_model"]
