"""Spans from real processes, as a collector receives them over OTLP."""

import asyncio
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import fabric
from fabric import testing
from tests.runtime.contract import PROTO, Done, Job, Other
from tests.waiting import until

CALLER = f"""
import fabric, sys
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export, sampling

provider = TracerProvider(sampler=getattr(sampling, sys.argv[1]))
provider.add_span_processor(export.SimpleSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
jobs = fabric.load_proto({str(PROTO)!r})
with fabric.connect_sync() as node, trace.get_tracer("shop").start_as_current_span("checkout") as span:
    print(f"{{span.get_span_context().trace_id:032x}}", node.call(jobs.Job(text="flaky secret-payload")).text)
"""


@pytest.fixture
def spans(monkeypatch):
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            received.extend(
                span for each in request.resource_spans for scope in each.scope_spans for span in scope.spans
            )
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield received
        server.shutdown()


def call(sampler):
    return subprocess.check_output([sys.executable, "-c", CALLER, sampler], text=True, timeout=100).split()


async def test_one_trace_runs_from_the_callers_span_through_a_retry_in_another_process(spans, watch):
    worker = await watch().ready()
    unsampled = call("ALWAYS_OFF")
    trace_id, seen_by_the_handler = call("ALWAYS_ON")
    await until(lambda: len(spans) >= 4)

    assert unsampled[0] == unsampled[1] != trace_id == seen_by_the_handler
    assert {each.trace_id.hex() for each in spans} == {trace_id} and f"trace {trace_id}" in worker.log
    names = {each.span_id: each.name for each in spans}
    tree = [
        (names.get(it.parent_span_id), it.name, it.status.code)
        for it in sorted(spans, key=lambda it: it.start_time_unix_nano)
    ]
    assert tree == [
        (None, "checkout", 0),
        ("checkout", "call jobs.v1.Job", 0),
        ("call jobs.v1.Job", "process work", 2),
        ("call jobs.v1.Job", "process work", 0),
    ]
    assert "ValueError" in str(spans) and "secret-payload" not in str(spans)


async def test_a_caller_that_does_not_trace_still_gives_its_attempts_one_trace(spans, watch):
    await watch().ready()
    async with fabric.connect() as node:
        trace_id = (await node.call(Job(text="flaky"))).text
    await until(lambda: len(spans) == 2)
    assert {each.trace_id.hex() for each in spans} == {trace_id}


async def test_what_a_handler_submits_joins_its_trace_and_the_next_job_in_its_slot_does_not():
    app = fabric.App()

    @app.processor(concurrency=1)
    async def outer(job: Job) -> Done:
        return await node.call(Other())

    @app.processor
    async def inner(other: Other, ctx: fabric.Context) -> Done:
        return Done(text=ctx.trace_id)

    async with testing.connect(app) as node:
        handles = await asyncio.gather(*(node.submit(Job(text="a")) for _ in range(3)))
        inner_ids = [(await each.result()).text for each in handles]
        assert inner_ids == [(await each.status()).trace_id for each in handles] and len(set(inner_ids)) == 3


def test_with_tracing_off_nothing_of_it_is_loaded():
    example = Path(__file__).parent.parent.parent / "examples" / "count_words.py"
    code = f"import runpy, sys; runpy.run_path({str(example)!r}, run_name='__main__'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "fabric.runtime.worker" in loaded and not {"opentelemetry", "prometheus_client"} & set(loaded)
