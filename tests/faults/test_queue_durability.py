"""Every id that was reported as queued gets exactly one feed entry, whatever fails."""

import random
import signal
import time
from contextlib import ExitStack, closing, contextmanager

import psutil

from bayesgate.db.engine import Database
from bayesgate.settings import Settings
from tests.faults.cluster import list_child_processes
from tests.faults.held_traffic import HeldTraffic
from tests.faults.helpers import limit_resource
from tests.faults.postgres import TcpProxy
from tests.support.processes import wait_until

KILL_TARGETS = ("HTTP worker", "everything", "HTTP worker", "supervisor")


def test_sigkill_loses_no_queued_post(launch, is_full_run, report_measurements):
    rng = random.Random(0)
    server = launch.serve()
    traffic = HeldTraffic(server)
    for round_index in range(50 if is_full_run else 2):
        kill_target = KILL_TARGETS[round_index % len(KILL_TARGETS)]
        with traffic.send_posts(server):
            time.sleep(rng.uniform(0, 0.6))
            if kill_target == "everything":
                server.kill()
            elif kill_target == "supervisor":
                server.popen.kill()
            else:
                list_child_processes(server, kill_target)[-1].kill()
        if kill_target != "HTTP worker":
            server.client.close()
            server = launch.serve("--no-worker")
    assert not traffic.unqueued_ids
    report_measurements(**traffic.check_feed(server))


@contextmanager
def simulate_outage(server, proxy):
    """Disconnect Postgres, or hold SQLite's write lock."""
    with ExitStack() as stack:
        if proxy:
            stack.enter_context(proxy.simulate_crash())
        else:
            database = Database(Settings(data_dir=server.env["BAYESGATE_DATA_DIR"]))
            stack.enter_context(closing(database))
            stack.enter_context(database.begin_write())
        yield


def test_sigterm_during_database_outage_loses_no_queued_post(
    launch, database_url, is_full_run, report_measurements
):
    with ExitStack() as stack:
        proxy = database_url and stack.enter_context(closing(TcpProxy(database_url)))
        server = launch.serve(database_url=proxy.url if proxy else "", database_wait_seconds=2)
        traffic = HeldTraffic(server)
        with simulate_outage(server, proxy), traffic.send_posts(server):
            time.sleep(30 if is_full_run else 1)
            server.popen.send_signal(signal.SIGTERM)
            assert server.popen.wait(60) == 0
    assert not traffic.unqueued_ids
    report_measurements(**traffic.check_feed(launch.serve("--no-worker")))


def test_failed_journal_write_is_reported(launch, report_measurements):
    """A file size limit simulates a full disk. test_small_disk.py fills a real one."""
    server = launch.serve()
    traffic = HeldTraffic(server)
    workers = list_child_processes(server, "HTTP worker")
    with traffic.send_posts(server):
        with limit_resource(workers, psutil.RLIMIT_FSIZE, lambda _process: 1_000):
            wait_until(lambda: len(traffic.unqueued_ids) > 200)
        traffic.wait_for_queued_posts()
    metric = f'bayesgate_unqueued_posts_total{{model="m"}} {len(traffic.unqueued_ids)}.0'
    assert metric in server.client.get("/metrics").text
    report_measurements(**traffic.check_feed(server))
