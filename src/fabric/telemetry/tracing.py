"""Decides whether a node traces, without loading OpenTelemetry in a process that does not."""

from __future__ import annotations

import os
import sys

from fabric.base.extras import needs_extra
from fabric.runtime.observers import Tracer

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def tracer_for(namespace: str) -> Tracer:
    if not _has_provider():
        return Tracer()
    from fabric.telemetry.traces import OpenTelemetryTracer

    return OpenTelemetryTracer(namespace)


def export_as_the_environment_says(service: str) -> None:
    """For the command line, where the process is ours. A provider that an app has set is left alone."""
    is_off = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if is_off or _has_provider() or not any(map(os.environ.get, _ENDPOINTS)):
        return
    with needs_extra("telemetry"):
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

    os.environ.setdefault("OTEL_SERVICE_NAME", service)
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def _has_provider() -> bool:
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return False
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)
