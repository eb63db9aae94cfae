"""A Solace broker for the tests: the one that the environment names, or else one in a container.

TEST_SOLACE_URL        tcp://username:password@host:port/vpn, a login that may do anything
TEST_SOLACE_ADMIN_URL  http://username:password@host:port, for SEMP
TEST_SOLACE_TLS_URL    the same login at tcps://, and
TEST_SOLACE_CA         the PEM file that vouches for it. The TLS tests need these two.
"""

import gc
import os
import secrets
import time
import warnings
from contextlib import contextmanager, suppress
from urllib.parse import quote

import pytest

from fabric.base.addresses import parse_address
from tests.servers.process import free_port, unavailable

IMAGE = "solace/solace-pubsub-standard:10.26.0"
START_TIMEOUT_S = 240


class Solace:
    def __init__(self, url, admin_url, container=None):
        self.url, self.admin_url = url, admin_url
        self.address, self.admin = parse_address(url, "broker"), parse_address(admin_url, "admin")
        self.host, self.port = self.address.hosts[0].name, self.address.hosts[0].port or 55555
        self.vpn = self.address.path or "default"
        self._container = container
        self.is_stand_in = container is None and self.http("GET", "/standin/status").status_code == 200
        self.can_restart = self.is_stand_in or container is not None

    def url_for(self, *, port=None, username=None, password=None):
        """With `port`, that of a relay on this machine."""
        login = username or self.address.username, password or self.address.password
        place = f"127.0.0.1:{port}" if port else self.address.hosts[0]
        return f"{self.address.scheme}://{':'.join(map(quote, login))}@{place}/{self.vpn}"

    def http(self, method, path, json=None):
        import httpx

        url = f"{self.admin.scheme}://{self.admin.hosts[0]}{path}"
        login = self.admin.username, self.admin.password
        # Loading the authorities takes longer than the request.
        verify = self.admin.scheme == "https"
        return httpx.request(method, url, json=json, auth=login, verify=verify, trust_env=False, timeout=30)

    def configure(self, method, *path, **attributes):
        """One SEMP request below the message VPN. Gives its `data`."""
        below = "/".join(quote(each, safe=",") for each in (self.vpn, *path))
        response = self.http(method, f"/SEMP/v2/config/msgVpns/{below}", attributes or None)
        assert response.is_success, response.text
        return response.json().get("data")

    def remove(self, prefix):
        """Delete all that has a name with this prefix, since a real broker outlives a test."""
        for collection in ("queues", "queueTemplates", "clientUsernames", "aclProfiles", "clientProfiles"):
            key = collection[:-1] + ("" if collection == "clientUsernames" else "Name")
            path = f"/SEMP/v2/config/msgVpns/{self.vpn}/{collection}?count=100&where={key}=={prefix}*"
            for each in self.http("GET", path).json()["data"]:
                self.configure("DELETE", collection, each[key])

    def restart(self):
        """Blocks until the broker is back. Its queues and settings stay."""
        if not self.can_restart:
            pytest.skip("this Solace broker is not the tests' to restart")
        if self._container:
            self._container.get_wrapped_container().restart()
            _wait_for(lambda: _is_active(self._container))
        else:
            self.http("POST", "/standin/restart", {"seconds": 0.5}).raise_for_status()
            _wait_for(lambda: self.http("GET", "/standin/status").json()["up"])


@pytest.fixture(scope="session")
def solace():
    url, admin_url = os.environ.get("TEST_SOLACE_URL"), os.environ.get("TEST_SOLACE_ADMIN_URL")
    if url and admin_url:
        yield Solace(url, admin_url)
    elif url or admin_url:
        pytest.fail("set both TEST_SOLACE_URL and TEST_SOLACE_ADMIN_URL, or neither", pytrace=False)
    elif _docker_runs():
        with _in_a_container() as server:
            yield server
    else:
        unavailable("there is no Solace broker: TEST_SOLACE_URL is not set, and no Docker engine runs")


def _docker_runs():
    import docker

    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        with suppress(docker.errors.DockerException):
            docker.from_env(timeout=5).close()
            return True
        gc.collect()  # The client leaks the socket that failed, and its warning would fail some later test.
    return False


@contextmanager
def _in_a_container():
    from docker.types import Ulimit
    from testcontainers.core.config import testcontainers_config
    from testcontainers.core.container import DockerContainer

    testcontainers_config.ryuk_disabled = True  # Its reaper would listen on every interface.
    password, ports = secrets.token_hex(12), {inner: free_port() for inner in (55555, 8080, 5550)}
    container = (
        DockerContainer(os.environ.get("TEST_SOLACE_IMAGE", IMAGE))
        .with_env("username_admin_globalaccesslevel", "admin")
        .with_env("username_admin_password", password)
        .with_kwargs(shm_size="1g", ulimits=[Ulimit(name="nofile", soft=2448, hard=1_048_576)])
    )
    for inner, outer in ports.items():
        container.with_bind_ports(inner, ("127.0.0.1", outer))
    with container:
        _wait_for(lambda: _is_active(container))
        url = f"tcp://default:default@127.0.0.1:{ports[55555]}"
        server = Solace(url, f"http://admin:{password}@127.0.0.1:{ports[8080]}", container)
        server.configure("PATCH", authenticationBasicType="internal")  # Or it would check no password.
        server.configure("PATCH", "clientUsernames", "default", password="default")
        yield server


def _is_active(container):
    import httpx

    with suppress(httpx.TransportError):
        url = f"http://127.0.0.1:{container.get_exposed_port(5550)}/health-check/guaranteed-active"
        return httpx.get(url, trust_env=False).is_success


def _wait_for(condition):
    give_up_at = time.monotonic() + START_TIMEOUT_S
    while not condition():
        assert time.monotonic() < give_up_at, f"Solace is not up after {START_TIMEOUT_S} s"
        time.sleep(0.1)
