"""The uvicorn server, extended with a timeout for stalled clients."""

import signal
import socket
import time
from collections.abc import Callable
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from bayesgate.server.http_protocol import BoundedHttpProtocol
from bayesgate.settings import Settings

_TICKS_PER_TIMEOUT_CHECK = 5  # uvicorn ticks every 0.1 seconds.


class HttpServer(uvicorn.Server):
    """Serves `app` until SIGTERM, and calls `on_started` once it accepts connections."""

    def __init__(self, app: ASGIApp, settings: Settings, on_started: Callable[[], None]) -> None:
        config = uvicorn.Config(
            app,
            http=BoundedHttpProtocol,
            ws="none",
            lifespan="on",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=settings.keep_alive_seconds,
            timeout_graceful_shutdown=settings.drain_seconds,
        )
        super().__init__(config)
        self._stall_timeout_seconds = settings.stall_seconds
        self._on_started = on_started

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_started()

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_PER_TIMEOUT_CHECK == 0:
            self._close_timed_out_connections()
        return await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Shut down on SIGTERM only. The supervisor handles SIGINT."""
        if sig == signal.SIGTERM:
            self.should_exit = True

    def _close_timed_out_connections(self) -> None:
        """Enforce the keep-alive and stall timeouts. Polling is cheaper than per-request timers."""
        now = time.monotonic()
        for connection in list(self.server_state.connections):
            assert isinstance(connection, BoundedHttpProtocol)
            stall_seconds = connection.measure_stall_seconds(now)
            if connection.is_idle:
                if stall_seconds > self.config.timeout_keep_alive:
                    connection.transport.close()
            elif stall_seconds > self._stall_timeout_seconds:
                connection.transport.abort()
