"""Spans for OpenTelemetry. The parent travels in the stored envelope, so every retry finds it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, StatusCode, TraceFlags, TraceState

from fabric.base.current import Current
from fabric.contracts import pb
from fabric.runtime.observers import Tracer

_MAX_STATE_CHARACTERS = 512


class OpenTelemetryTracer(Tracer):
    def __init__(self, namespace: str) -> None:
        self._tracer = trace.get_tracer("fabric")
        self._attributes = {"messaging.system": "fabric", "fabric.namespace": namespace}

    @contextmanager
    def submitting(self, verb: str, type_name: str, entity_id: str) -> Iterator[None]:
        kind = SpanKind.CLIENT if verb == "call" else SpanKind.PRODUCER
        with self._span(f"{verb} {type_name}", kind, None, {"messaging.message.id": entity_id}):
            yield

    def stamp(self, header: pb.EntityHeader) -> None:
        span = trace.get_current_span().get_span_context()
        if not span.is_valid:
            super().stamp(header)
            return
        header.trace_id = f"{span.trace_id:032x}"
        header.trace_parent = f"{span.span_id:016x}-{span.trace_flags:02x}"
        if len(state := span.trace_state.to_header()) <= _MAX_STATE_CHARACTERS:
            header.trace_state = state

    @contextmanager
    def processing(self, attempt: Current, header: pb.EntityHeader) -> Iterator[None]:
        # A caller that does not trace names no span. The attempts still share its entity's trace id.
        span_id, _, flags = (header.trace_parent or f"{attempt.trace_id[16:]}-01").partition("-")
        state = TraceState.from_header([header.trace_state]) if header.trace_state else None
        parent = SpanContext(
            int(attempt.trace_id, 16), int(span_id, 16), True, TraceFlags(int(flags, 16)), state
        )
        context = trace.set_span_in_context(NonRecordingSpan(parent), Context())
        facts: dict[str, str | int] = {
            "messaging.message.id": attempt.entity_id,
            "fabric.attempt": attempt.attempt,
        }
        with self._span(f"process {attempt.processor}", SpanKind.CONSUMER, context, facts):
            yield

    def failed(self, cause: str) -> None:
        span = trace.get_current_span()
        span.set_status(StatusCode.ERROR)
        span.set_attribute("error.type", cause)

    @contextmanager
    def _span(
        self, name: str, kind: SpanKind, parent: Context | None, facts: dict[str, str | int]
    ) -> Iterator[None]:
        """An exception's text may quote a payload, so only its type is recorded."""
        with self._tracer.start_as_current_span(
            name,
            parent,
            kind,
            self._attributes | facts,
            record_exception=False,
            set_status_on_exception=False,
        ):
            try:
                yield
            except Exception as error:
                self.failed(type(error).__name__)
                raise
