"""A real S3 server, SeaweedFS, with one bucket and one key."""

import http.client
import json
import os
import signal
from contextlib import closing
from pathlib import Path

import pytest

from tests.servers.process import Server, free_port, program


class S3Server(Server):
    bucket, key, secret = "fabric", "test-key", "test/secret+0123456789"
    stop_signal = signal.SIGKILL  # It would take many seconds to say goodbye.

    def __init__(self, folder):
        super().__init__(folder)
        self._has_bucket = False
        ports = set()
        while len(ports) < 7:
            ports |= {free_port()} - {self.port}
        names = ["master.port", "volume.port", "filer.port"]
        names += [f"{name}.grpc" for name in (*names, "s3.port")]
        self._ports = dict(zip(names, ports, strict=True))

    @property
    def url(self):
        return self.url_of()

    def url_of(self, prefix="blobs", *, bucket=bucket, key=key, secret=secret, port=None):
        endpoint = f"http://127.0.0.1:{port or self.port}"
        return f"s3://{key}:{secret}@{bucket}/{prefix}?endpoint={endpoint}&region=us-east-1"

    def command(self):
        login = {"accessKey": self.key, "secretKey": self.secret}
        # With 'Admin', a write to a missing bucket would create it.
        user = {"name": "fabric", "credentials": [login], "actions": ["Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        options = {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "master.raftHashicorp": "true",
            "master.electionTimeout": "100ms",
            "master.heartbeatInterval": "50ms",
            "volume.max": 100,
            "volume.minFreeSpace": 0,
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.iam": "false",
            "s3.ip.bind": "127.0.0.1",
            "s3.localSocket": "s3.sock",
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            **self._ports,
        }
        return [
            program("weed", of="SeaweedFS"),
            "server",
            *(f"-{name}={value}" for name, value in options.items()),
        ]

    def popen_options(self):
        # By default it makes 7 volumes at a time, and all but the first would wait for its warm-up.
        return {"env": {**os.environ, "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}}

    def stop(self):
        super().stop()
        for name, port in self._ports.items():  # It puts these in /tmp, whatever it is told.
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def is_ready(self):
        """A bucket is a folder of the filer. Once it has data, the master holds up writes for 15 s."""
        if not super().is_ready():
            return False
        if not self._has_bucket:
            self._has_bucket = self._accepts("filer.port", "PUT", f"/buckets/{self.bucket}/ready", b"ready")
        return self._has_bucket and self._accepts(
            "master.port", "GET", f"/dir/assign?collection={self.bucket}"
        )

    def _accepts(self, port_name, *request):
        with closing(http.client.HTTPConnection("127.0.0.1", self._ports[port_name], timeout=30)) as server:
            try:
                server.request(*request)
                return server.getresponse().status < 300
            except OSError:
                return False


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server
