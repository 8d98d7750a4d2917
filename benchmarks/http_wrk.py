"""Sends one request again and again with `wrk`."""

import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("body", "rb"):read("*a")
%s
function done(summary, latency)
  local e = summary.errors
  print(string.format("%%f %%f %%f %%d", summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, e.connect + e.read + e.write + e.status + e.timeout))
end
"""


@dataclass(frozen=True, order=True)
class Load:
    per_second: float
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Call:
    url: str
    body: bytes
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})

    def once(self) -> httpx.Response:
        return httpx.post(self.url, content=self.body, headers=self.headers, timeout=600).raise_for_status()

    def repeat(self, connections: int, seconds: int) -> Load:
        headers = [f"wrk.headers[{json.dumps(name)}] = {json.dumps(text)}" for name, text in self.headers.items()]
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout=60", "-s", "call.lua", self.url]
        with TemporaryDirectory() as folder:
            Path(folder, "body").write_bytes(self.body)
            Path(folder, "call.lua").write_text(SCRIPT % "\n".join(headers))
            printed = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
        *figures, failures = map(float, printed.splitlines()[-1].split())
        if failures:
            raise RuntimeError(f"{failures:.0f} requests to {self.url} failed")
        return Load(*figures)
