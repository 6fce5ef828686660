"""Verifies the settings table and the nginx configuration in docs/deployment.md."""

import re
import shutil
import socket
import ssl
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from bayesgate.settings import MB, Settings
from tests.support.api import (
    assert_success,
    classify_text,
    make_posts,
    parse_error,
    train_model,
    upload_samples,
)
from tests.support.processes import build_auth_header, wait_until

DEPLOYMENT_DOC = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
NGINX_PATH = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")


def test_every_setting_is_documented():
    documented_names = re.findall(r"^\| `BAYESGATE_(\w+)`", DEPLOYMENT_DOC, re.MULTILINE)
    assert sorted(map(str.lower, documented_names)) == sorted(Settings.model_fields)


@pytest.fixture
def proxy_client(server, tmp_path):
    """Yield a client of nginx, run with the documented configuration and local addresses."""
    if not NGINX_PATH:
        pytest.skip("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    certificate_command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout nb.example.key -out nb.example.crt"
    )
    subject_options = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        f"{certificate_command} {subject_options}".split(),
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    server_config = re.search(r"```nginx\n(.*?)```", DEPLOYMENT_DOC, re.DOTALL)[1]
    server_config = server_config.replace("127.0.0.1:8000", server.url.removeprefix("http://"))
    server_config = re.sub(
        "/etc/ssl|/var/log/nginx", str(tmp_path), server_config.replace("443 ssl", f"{address} ssl")
    )
    temp_path_types = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    temp_path_directives = "".join(
        f"{path_type}_temp_path {path_type};" for path_type in temp_path_types
    )
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}"
        f"http {{ access_log off; {temp_path_directives} {server_config} }}"
    )
    ssl_context = ssl.create_default_context(cafile=tmp_path / "nb.example.crt")
    options = {
        "headers": build_auth_header(server.key),
        "verify": ssl_context,
        "trust_env": False,
        "timeout": 120,
    }
    with (
        subprocess.Popen([NGINX_PATH, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx,
        httpx2.Client(base_url=f"https://{address}", **options) as client,
    ):

        def is_ready():
            assert nginx.poll() is None
            with suppress(httpx2.ConnectError):
                return client.get("/healthz").is_success

        try:
            wait_until(is_ready)
            yield client
        finally:
            nginx.terminate()


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
def test_documented_nginx_configuration_proxies_requests(server, proxy_client, tmp_path):
    origin = str(proxy_client.base_url).rstrip("/")
    upload_samples(proxy_client, samples=make_posts())
    train_model(proxy_client)
    assert classify_text(proxy_client)["label"] == "spam"
    upload_samples(
        proxy_client,
        "long",
        [{"text": f"{index} {'long ' * 20_000}", "label": "a"} for index in range(30)],
    )
    assert len(proxy_client.get("/models/long/samples?format=csv").content) > 2 * MB
    assert parse_error(proxy_client.post("/classify", content=bytes(3 * MB))) == (
        413,
        "body_too_large",
    )
    assert (
        assert_success(proxy_client.get(f"/$discovery/rest?key={server.key}"))["rootUrl"]
        == f"{origin}/"
    )
    form = {"key": server.key}
    sign_in_response = proxy_client.post("/console/sign-in", data=form, headers={"Origin": origin})
    assert "secure" in sign_in_response.headers["set-cookie"].lower()
    access_log = (tmp_path / "bayesgate.log").read_text()
    assert "POST 201" in access_log and server.key not in access_log
