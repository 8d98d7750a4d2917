"""The calls on a context. Each carries its id in a header, by which a load balancer finds the replica that holds it."""

import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Unpack

from fusewire.calls import Calls, Definition, Options, segment
from fusewire.encoding import SAFETENSORS, Array, Outputs, from_safetensors, to_safetensors
from fusewire.errors import ContextNotFound, ReplyLost
from fusewire.flow import Flow, Request, send


class ContextCalls:
    def __init__(self, calls: Calls, tensors: Mapping[str, Any]) -> None:
        self.id = secrets.token_hex(16)
        self.version = 0
        self._calls, self._initial = calls, tensors
        self._path, self._headers = f"/v1/contexts/{self.id}", {"X-Fusewire-Context": self.id}

    def open(self) -> Flow[None]:
        body, headers = to_safetensors(self._initial), self._headers | {"Content-Type": SAFETENSORS}
        try:
            created = yield from self._calls.ask(Request("POST", "/v1/contexts", body, headers))
        except ReplyLost:
            created = yield from self._calls.ask(Request("GET", self._path, headers=self._headers))
        self.version, self._initial = created["version"], {}

    def close(self) -> Flow[None]:
        with suppress(ContextNotFound):
            yield from send(Request("DELETE", self._path, headers=self._headers), self._calls.retries)

    def run(
        self,
        graph: Definition | str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Iterable[str] | None = None,
        keep: Mapping[str, str] | None = None,
        **options: Unpack[Options],
    ) -> Flow[Outputs]:
        """Inputs left out are the context's tensors of the same names. `keep` maps outputs to their names there.

        A step that keeps something names the version that it follows, so no retry can apply it twice.
        """
        fields = {"context": self.id} | ({"keep": dict(keep), "if_version": self.version} if keep else {})
        try:
            result = yield from self._calls.run_with(graph, inputs or {}, outputs, options, fields, self._headers)
        except ReplyLost:
            self.version += 1
            raise
        self.version = result.context_version or self.version
        return result

    def write(self, name: str, array: Any) -> Flow[None]:
        """Puts an array on the device under this name."""
        headers = self._headers | {"Content-Type": SAFETENSORS}
        yield from self._change(Request("PUT", self._tensor(name), to_safetensors({"tensor": array}), headers))

    def read(self, name: str) -> Flow[Array]:
        """Copies a tensor from the device."""
        request = Request("GET", self._tensor(name), headers=self._headers | {"Accept": SAFETENSORS})
        (array,) = from_safetensors((yield from send(request, self._calls.retries)).content).values()
        return array

    def free(self, name: str) -> Flow[None]:
        """Frees a tensor."""
        yield from self._change(Request("DELETE", self._tensor(name), headers=self._headers))

    def _change(self, request: Request) -> Flow[None]:
        self.version = (yield from self._calls.ask(request))["context_version"]

    def _tensor(self, name: str) -> str:
        return f"{self._path}/tensors/{segment(name)}"
