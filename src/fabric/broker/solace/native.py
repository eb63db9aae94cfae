"""All that fabric takes from below the client's public API, which wraps Solace's C library.

`tests/solace/` fails for each of these if a release of the client moves it.
"""

from __future__ import annotations

from typing import Any

from solace.messaging._solace_logging._core_api_log import last_error_info
from solace.messaging.config import _sol_constants as constants
from solace.messaging.config._ccsmp_property_mapping import CCSMP_SESSION_PROP_MAPPING
from solace.messaging.core._core_api_utility import prepare_array
from solace.messaging.errors.pubsubplus_client_error import PubSubPlusClientError
from solace.messaging.receiver._inbound_message_utility import end_point_provision, topic_endpoint_subscribe

_MAX_WINDOW = 255


def flow_properties(prefetch: int) -> dict[str, int]:
    """Left alone, a flow hoards up to 255 messages and sits on a lone ack for a second."""
    properties = {
        "FLOW_MAX_UNACKED_MESSAGES": prefetch,
        "FLOW_WINDOWSIZE": min(prefetch, _MAX_WINDOW),
        "FLOW_ACK_THRESHOLD": 50,  # Percent of the window.
        "FLOW_ACK_TIMER_MS": 20,  # The least that the library takes.
        "FLOW_MAX_RECONNECT_TRIES": 0,  # Its own retries would hide that the flow is down.
    }
    # The client hands on only the properties that this table names.
    CCSMP_SESSION_PROP_MAPPING.update({name: name for name in properties})
    return properties


def create_queue(service: Any, name: str) -> None:
    """The public way binds a flow, which takes messages, and shares one table of settings between threads."""
    _check(end_point_provision(_endpoint(name), service.session_pointer, ignore_already_provisioned=True))


def subscribe_queue(service: Any, name: str, pattern: str) -> None:
    _check(topic_endpoint_subscribe(_endpoint(name), service.session_pointer, pattern))


def last_error() -> Any:
    """Why this thread's last call failed. The client's error for a publish leaves that out."""
    return PubSubPlusClientError(last_error_info())


def release(service: Any) -> None:
    """The client frees its socket and its native thread only if it was still connected when told to."""
    service.session.session_cleanup()


def _endpoint(name: str) -> Any:
    return prepare_array(
        {
            constants.SOLCLIENT_ENDPOINT_PROP_ID: constants.SOLCLIENT_ENDPOINT_PROP_QUEUE,
            constants.SOLCLIENT_ENDPOINT_PROP_NAME: name,
            constants.SOLCLIENT_ENDPOINT_PROP_DURABLE: constants.SOLCLIENT_PROP_ENABLE_VAL,
            constants.SOLCLIENT_ENDPOINT_PROP_ACCESSTYPE: (
                constants.SOLCLIENT_ENDPOINT_PROP_ACCESSTYPE_NONEXCLUSIVE
            ),
        }
    )


def _check(return_code: int) -> None:
    if return_code != constants.SOLCLIENT_OK:
        raise last_error()
