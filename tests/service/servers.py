"""Servers for tests: as a real process, or in a thread where a test can reach inside."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import uvicorn

from service.app import create_app
from service.connection import Connection
from service.settings import Settings

ROOT = Path(__file__).parents[2]
PATIENCE_S = 180


def eventually(condition):
    """Waits until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_S
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return outcome


def client_for(url, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx.Client(base_url=url, headers=headers, timeout=PATIENCE_S, trust_env=False, verify=False)


class Server:
    """`fusewire serve` on a free port, for the length of a `with` block. Keywords are settings."""

    def __init__(self, folder, *, program=("-m", "service"), environment=(), **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log_path = self.folder / f"log-{time.monotonic_ns()}"
        settings = {"port": 0, "data_dir": self.folder / "data", "workers": 1} | settings
        variables = {f"FUSEWIRE_{name.upper()}": str(value) for name, value in settings.items()}
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, *program, "serve"],
                cwd=ROOT,
                env=os.environ | variables | dict(environment),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.key = settings.get("api_key")

    def __enter__(self):
        try:
            self.url = f"http://127.0.0.1:{eventually(self._port)}"
            self.http = client_for(self.url, self.key)
            eventually(lambda: self.http.get("/readyz").is_success)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        self.kill()

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def worker_pids(self):
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return [int(pid) for path in lists for pid in path.read_text().split()]

    def memory(self, field="VmRSS", pid=None):
        """In bytes. VmHWM is the peak."""
        status = Path(f"/proc/{pid or self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) << 10

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _port(self):
        assert self.process.poll() is None, self.log
        found = re.search(r"running on http://[^ ]*:(\d+)", self.log)
        return found and found[1]


@contextmanager
def in_thread(engine, folder, **settings):
    """A client of a server that uses `engine`. Its `service` attribute is the server's insides."""
    app = create_app(Settings(data_dir=folder, **settings), engine)
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, http=Connection, ws="none", lifespan="on"))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    eventually(lambda: server.started or not thread.is_alive())
    assert server.started
    try:
        with client_for(f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}") as http:
            http.service = app.state.service
            yield http
    finally:
        server.should_exit = True
        thread.join()
