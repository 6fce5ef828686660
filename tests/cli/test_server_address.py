import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def redirect_server():
    """A loopback server that redirects every GET and records its Authorization header."""

    class RedirectHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.authorization_headers.append(self.headers["Authorization"])
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), RedirectHandler) as server:
        server.authorization_headers = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("environment", [{}, {"BAYESGATE_ADMIN_KEY": "the-local-admin-key"}])
def test_local_admin_key_is_not_sent_to_other_url(cli, redirect_server, environment):
    assert "BAYESGATE_KEY" in cli.run_failing(
        "models", BAYESGATE_URL=redirect_server.url, **environment
    )
    assert redirect_server.authorization_headers == []


def test_local_admin_key_bypasses_proxy(cli, redirect_server):
    proxy_variables = {"http_proxy": redirect_server.url, "HTTP_PROXY": redirect_server.url}
    cli.run_text("models", no_proxy="", NO_PROXY="", **proxy_variables)
    assert redirect_server.authorization_headers == []


def test_explicit_key_is_sent_without_following_redirects(cli, redirect_server):
    assert "307" in cli.run_failing(
        "models", BAYESGATE_URL=redirect_server.url, BAYESGATE_KEY="mine\n"
    )
    assert redirect_server.authorization_headers == ["Bearer mine"]


def test_localhost_is_alias_of_local_server(cli):
    url = (cli.data_directory / "server.url").read_text().strip().replace("127.0.0.1", "localhost")
    assert cli.run_text("models", BAYESGATE_URL=f"{url}/").startswith("Model\t")


def test_missing_key_error_includes_key_file_path(cli, tmp_path):
    assert str(tmp_path / "admin.key") in cli.run_failing(
        "models", BAYESGATE_DATA_DIR=str(tmp_path)
    )


@pytest.mark.parametrize("url", ["localhost:8000", "ftp://localhost", "http://", "http://a:b"])
def test_malformed_url_is_rejected(cli, url):
    assert "Invalid server URL" in cli.run_failing("models", "--url", url)
