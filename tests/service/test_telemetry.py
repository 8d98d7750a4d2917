"""OpenTelemetry, exported to a collector that the test runs."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.service.samples import outputs_of, scaling, store
from tests.service.servers import Server, eventually

TRACE_ID = "12" * 16


def test_a_run_joins_its_callers_trace(tmp_path):
    spans = {}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            exported = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            scopes = [scope for resource in exported.resource_spans for scope in resource.scope_spans]
            spans.update({span.name: span for scope in scopes for span in scope.spans})
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{collector.server_port}/v1/traces"
        variables = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "20"}
        with Server(tmp_path, environment=variables, workers=0, device="reference") as server:
            path = f"/v1/graphs/{store(server.http, scaling(2))}/run"
            parent = {"traceparent": f"00-{TRACE_ID}-{'34' * 8}-01"}
            assert outputs_of(server.http.post(path, json={"inputs": {"x": [1]}}, headers=parent))["y"] == 2
            assert eventually(lambda: spans.get("POST /v1/graphs/{reference}/run")).trace_id.hex() == TRACE_ID
        collector.shutdown()
