"""Adapters that implement the Perspective and Akismet APIs on top of the service layer."""

from bayesgate.integrations import akismet, perspective, perspective_batch, perspective_discovery

ADAPTER_ROUTES = (
    *perspective.ADAPTER_ROUTES,
    *perspective_batch.ADAPTER_ROUTES,
    *perspective_discovery.ADAPTER_ROUTES,
    *akismet.ADAPTER_ROUTES,
)
