"""The service's processes: a supervisor, HTTP workers and a job worker."""

from bayesgate.server.commands import back_up_database, run_server, run_worker

__all__ = ["back_up_database", "run_server", "run_worker"]
