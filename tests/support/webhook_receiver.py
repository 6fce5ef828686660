"""An HTTP server on loopback that receives webhook requests."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook

WEBHOOK_SECRET = "whsec_" + "c2VjcmV0" * 4


class DeliveryAttempt(NamedTuple):
    path: str
    message_id: str
    data: dict


class WebhookReceiver(ThreadingHTTPServer):
    """Verifies and records each request, and responds with `status` once `response_gate` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _WebhookHandler, bind_and_activate=False)
        self.server_bind()
        self.thread = threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True)
        self.webhook = {
            "url": f"http://127.0.0.1:{self.server_port}/hook",
            "secret": WEBHOOK_SECRET,
        }
        self.status = 204
        self.response_headers = {"Location": "/elsewhere"}
        self.rejected_ids = set()  # These get status 422.
        self.response_gate = threading.Event()
        self.response_gate.set()
        self.attempts = []  # One DeliveryAttempt per request.
        self.accepted_ids = []

    def start_listening(self):
        self.server_activate()
        self.thread.start()

    def handle_error(self, request, client_address):
        """Ignore connection errors, which are expected when a test kills the sender."""


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        data = Webhook(WEBHOOK_SECRET).verify(body, dict(self.headers))["data"]
        self.server.attempts.append(DeliveryAttempt(self.path, self.headers["webhook-id"], data))
        self.server.response_gate.wait()
        status = 422 if data["id"] in self.server.rejected_ids else self.server.status
        if status < 300:
            self.server.accepted_ids.append(data["id"])
        self.send_response(status)
        for name, value in self.server.response_headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_args):
        pass


@contextmanager
def run_webhook_receiver(listening=True):
    """Yield a receiver. If `listening` is false, it refuses connections until started."""
    with WebhookReceiver() as receiver:
        if listening:
            receiver.start_listening()
        try:
            yield receiver
        finally:
            receiver.response_gate.set()
            if receiver.thread.is_alive():
                receiver.shutdown()
