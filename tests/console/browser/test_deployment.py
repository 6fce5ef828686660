"""Browser tests with multiple replicas, and with a TLS-terminating reverse proxy."""

import shutil
import socket
import subprocess
from collections import Counter
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.console.browser.helpers import (
    confirm_dialog,
    create_key,
    create_model_with_queue,
    get_corrections,
    get_feed_actions,
    make_distinct_texts,
    press_control,
    press_keys,
    select_csv_file,
)
from tests.support.api import HAM, SPAM, assert_success, classify_text, train_model
from tests.support.processes import wait_until

# Only `proxy_pass` is set, so the server receives neither the original host nor the scheme.
NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate tls.pem; ssl_certificate_key tls.key;
        location {location} {{ proxy_pass {upstream}; }}
    }}
}}
"""
OPENSSL_ARGUMENTS = (
    "req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout tls.key -out tls.pem"
)


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_moderators_on_two_replicas_do_not_overwrite_each_others_decisions(launch, open_console):
    first_server = launch.serve()
    second_server = launch.serve("--no-worker")
    api_client = first_server.client
    texts = make_distinct_texts(3)
    review_url = create_model_with_queue(api_client, "team", texts)
    day_page = open_console(first_server.url, create_key(api_client, "Day shift")["key"])
    night_page = open_console(second_server.url, create_key(api_client, "Night shift")["key"])
    day_page.goto(review_url)
    night_page.goto(review_url)
    expect(day_page.locator(".current .post")).to_contain_text(texts[0])
    expect(night_page.locator(".current .post")).to_contain_text(texts[2])
    expect(night_page.locator(".review-item").last).to_contain_text("Day shift has this open")

    press_keys(day_page, "11")
    press_keys(night_page, "22u")  # The second is rejected, so the undo applies to the first.
    expect(night_page.get_by_role("alert")).to_contain_text("'Day shift' has already labelled")
    day_corrections = {"post-0": ("ham", "Day shift"), "post-1": ("ham", "Day shift")}
    assert get_corrections(api_client, "team") == day_corrections

    night_page.goto(f"/console/models/team/samples?q={texts[1]}")
    night_page.get_by_label("Label", exact=True).select_option("spam")
    press_control(night_page, "Save")
    expect(night_page.get_by_text("Relabelled.")).to_be_visible()
    press_keys(day_page, "u")
    expect(day_page.get_by_role("alert")).to_contain_text("Night shift")
    assert get_corrections(api_client, "team") == day_corrections | {
        "post-1": ("spam", "Night shift")
    }


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_shadow_trial_counts_traffic_and_decisions_of_two_replicas(launch, open_console):
    servers = [launch.serve(), launch.serve("--no-worker")]
    api_client = servers[0].client
    review_url = create_model_with_queue(api_client, "trial", [])
    train_model(api_client, "trial", promote="never", algorithm="multinomial")
    admin_page = open_console(servers[0].url, servers[0].key)
    admin_page.goto("/console/models/trial/versions")
    press_control(admin_page, "Start a trial")
    expect(admin_page.get_by_role("heading", name="Version 2 is on trial")).to_be_visible()

    texts = [f"{HAM} {text} {text[::-1]}" for text in make_distinct_texts(6)]
    for index, text in enumerate(texts):
        replica_client = servers[index % 2].client
        assert_success(replica_client.get("/models/trial"))  # Refreshes the replica's snapshot.
        classify_text(replica_client, text, "trial", id=f"post-{index}")
    wait_until(lambda: api_client.get("/models/trial/shadow").json()["compared"] == 6)
    pages = [
        open_console(server.url, create_key(api_client, f"Moderator {index}")["key"])
        for index, server in enumerate(servers)
    ]
    for page in pages:
        page.goto(review_url)
    for page in pages * 3:
        page.keyboard.press("1")
    wait_until(lambda: len(get_corrections(api_client, "trial")) == 6)
    assert set(get_feed_actions(api_client, "trial").values()) == {"allow"}
    actors = Counter(actor for _, actor in get_corrections(api_client, "trial").values())
    assert actors == {"Moderator 0": 3, "Moderator 1": 3}

    admin_page.reload()
    expect(admin_page.get_by_text("of 6 answers")).to_be_visible()
    expect(admin_page.get_by_text("Of 6 posts that moderators decided")).to_be_visible()
    admin_page.get_by_role("button", name="Make live").first.press("Enter")
    confirm_dialog(admin_page)
    wait_until(lambda: classify_text(servers[1].client, SPAM, "trial")["version"] == 2)
    assert assert_success(api_client.get("/models/trial"))["shadow_version"] is None


@contextmanager
def run_proxy(tmp_path, location, upstream):
    """Yield the origin of an nginx that forwards `location` to `upstream`, and no other path."""
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not (nginx and shutil.which("openssl")):
        pytest.skip("install nginx and openssl to test behind a proxy")
    subprocess.run(
        ["openssl", *OPENSSL_ARGUMENTS.split()], cwd=tmp_path, check=True, capture_output=True
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    config = NGINX_CONFIG.format(port=port, location=location, upstream=upstream)
    (tmp_path / "nginx.conf").write_text(config)
    with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(lambda: (tmp_path / "nginx.pid").exists() or process.poll() is not None)
            yield f"https://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture
def proxy_url(console_server, tmp_path):
    with run_proxy(tmp_path, "/", console_server.url) as url:
        yield url


def test_sign_in_review_upload_and_sign_out_work_behind_tls_proxy(
    open_console, proxy_url, console_server, api_client
):
    page = open_console(proxy_url, console_server.key, ignore_https_errors=True)
    [cookie] = page.context.cookies()
    assert (cookie["secure"], cookie["httpOnly"]) == (True, True)
    page.goto(create_model_with_queue(api_client, "proxied", ["a fine thing to read"]))
    press_keys(page, "1")
    assert get_corrections(api_client, "proxied") == {"post-0": ("ham", "admin")}

    page.goto("/console/models/proxied/upload")
    select_csv_file(page, "large.csv", [["text", "label"], *[["word " * 20_000, "ham"]] * 11])
    expect(page.locator("#toast")).to_contain_text("too large for the proxy")
    select_csv_file(page, "small.csv", [["text", "label"], ["see you at the fair", "ham"]])
    press_control(page, "Add only")
    expect(page.get_by_role("link", name="small.csv")).to_be_visible()
    assert assert_success(api_client.get("/models/proxied"))["samples"] == 202

    press_control(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert (page.url, page.context.cookies()) == (f"{proxy_url}/console/sign-in", [])


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize("upstream_path", ["/", ""], ids=["stripped", "forwarded"])
def test_console_and_api_docs_work_behind_path_prefix(
    launch, open_console, tmp_path, upstream_path
):
    server = launch.serve(root_path="/tools/nb")
    review_path = create_model_with_queue(server.client, "prefixed", ["a fine thing to read"])
    with run_proxy(tmp_path, "/tools/nb/", server.url + upstream_path) as origin:
        base_url = f"{origin}/tools/nb"
        # `open_console` fails the test on any request outside `base_url`.
        page = open_console(base_url, server.key, ignore_https_errors=True)
        assert [cookie["path"] for cookie in page.context.cookies()] == ["/tools/nb/console"]
        page.goto(base_url + review_path)
        press_keys(page, "1")
        assert get_corrections(server.client, "prefixed") == {"post-0": ("ham", "admin")}

        page.goto(f"{base_url}/console/models/prefixed/upload")
        select_csv_file(page, "small.csv", [["text", "label"], ["see you at the fair", "ham"]])
        press_control(page, "Add only")
        expect(page.get_by_role("link", name="small.csv")).to_be_visible()

        press_control(page, "Sign out")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        assert (page.url, page.context.cookies()) == (f"{base_url}/console/sign-in", [])
        page.goto(f"{base_url}/")
        expect(page.get_by_text("/classify/batch").first).to_be_visible()
