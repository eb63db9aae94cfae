"""What the chart refuses before anything is installed."""

import itertools
import json
import re

import pytest

from fabric.api.sources import NAMES
from fabric.base.errors import ConfigError
from fabric.broker.topics import check_namespace
from fabric.links.settings import PeerSetting, Quota
from tests.deploy import helm

SCHEMA = json.loads((helm.CHART / "values.schema.json").read_text())


def nested(path, value):
    for name in reversed(path.split(".")):
        value = {name: value}
    return value


def is_valid(namespace):
    try:
        return bool(check_namespace(namespace))
    except ConfigError:
        return False


@pytest.mark.parametrize("stage", helm.STAGES)
def test_the_chart_passes_lint(stage):
    values = helm.values_of(stage, helm.AUTOSCALED, helm.MONITORED, helm.FRONTED, helm.TOOLED, helm.LINKED)
    done = helm.run("lint", "--strict", helm.CHART, *values)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_schema_and_the_code_refuse_the_same_namespaces(tmp_path):
    pieces = ["", "a", "Z9", "q", "a2a", "/", ".", "..", "_", "-", "#", "*", ">", " ", "\n", "é"]
    names = {"".join(each) for each in itertools.product(pieces, repeat=3)}
    names |= {f"a/{name}/b" for name in pieces} | {f"a{chr(code)}" for code in range(32, 127)}
    names = sorted(names | {"a" * 64, "a" * 65, "a/" * 31 + "bc", "a/" * 32 + "b"})
    # A chart whose every value is a namespace has helm judge them all in one run.
    files = {
        "Chart.yaml": {"apiVersion": "v2", "name": "names", "version": "1.0.0"},
        "values.schema.json": {"additionalProperties": SCHEMA["properties"]["namespace"]},
        "values.yaml": {f"name{number}": name for number, name in enumerate(names)},
    }
    for file, content in files.items():
        (tmp_path / file).write_text(json.dumps(content))

    refused = {names[int(each)] for each in re.findall(r"\bname(\d+)", helm.run("template", ".").stderr)}
    assert refused == {name for name in names if not is_valid(name)}
    assert len(refused) > 1000 and len(names) - len(refused) > 100


def test_every_setting_is_either_offered_or_kept_back_on_purpose():
    offered = {
        f"{name}.{member}".rstrip(".")
        for name, rule in SCHEMA["definitions"]["settings"]["properties"].items()
        for member in rule.get("properties", [""])
    }
    set_by_the_chart = {"namespace", "identity", "profile", "roles", "monitor", "state_dir", "tools.worker"}
    set_by_the_chart |= {f"entrypoint.{name}" for name in ("http", "grpc", "mqtt", "auth")} | {"links.listen"}
    secret = {"key", "old_keys", "broker.token", "broker.cert_password", "blobs.username"}
    secret |= {"entrypoint.key", "entrypoint.old_keys", "links.key"}
    secret |= {name for name in NAMES if name.endswith(".password") or name.startswith("admin.")}
    assert offered == set(NAMES) - set_by_the_chart - secret


@pytest.mark.parametrize(
    ("path", "value", "blamed"),
    [
        ("namespace", "acme/*", "namespace"),
        ("namespace", None, "namespace"),
        ("secrets.key.name", "", "secrets.key.name"),
        ("secrets.key", None, "key"),
        ("image.tag", "", "image"),
        ("workers.words", {"apps": []}, "workers.words.apps"),
        ("settings.broker.url", "memory://", "settings.broker.url"),
        ("settings.broker.url", "", "settings.broker.url"),
        ("settings.broker.url", "tcp://solace:55555", "list 'broker' in settings.allow_cleartext"),
        ("settings.store.url", "/data/fabric.db", "settings.store.url"),
        ("settings.blobs.url", "file:///data", "settings.blobs.url"),
        ("settings.blobs.url", "s3://bucket?endpoint=http://storage", "list 'blobs'"),
        ("settings.broker.url", "tcps://me:secret@solace", "settings.broker.url"),
        ("settings.broker.url", "tls://token@nats", "settings.broker.url"),
        ("settings.store.url", "postgresql://me:secret@db/acme", "settings.store.url"),
        ("settings.store.url", "postgresql://db/acme?sslmode=require&password=x", "settings.store.url"),
        ("settings.blobs.url", "s3://key:secret@bucket", "settings.blobs.url"),
        ("settings.blobs.url", "az://container?account_key=x", "settings.blobs.url"),
        ("setup.admin.url", "https://admin:secret@solace", "setup.admin.url"),
        ("workers.words.settings.store.url", "postgresql://me:secret@db", "words.settings.store.url"),
        ("settings.key", "c2VjcmV0", "key"),
        ("settings.store.password", "secret", "password"),
        ("defaults.env.FABRIC_KEY", "c2VjcmV0", "FABRIC_KEY"),
        ("defaults.secretEnv.FABRIC_ADMIN__PASSWORD", {"name": "a", "key": "b"}, "FABRIC_ADMIN__PASSWORD"),
        ("secrets.adminPassword.name", "", "secrets.adminPassword.name"),
        ("secrets.clientPassword.name", "", "secrets.clientPassword.name"),
        ("secrets.storeOwnerPassword.name", "owner", "secrets.storeOwnerUsername.name"),
        ("defaults.env.COLLECTOR", "http://me:secret@collector", "COLLECTOR"),
        ("settings.store.url", "postgresql://db/acme?sslmode=prefer", "list 'store'"),
        ("setup.admin.url", "http://solace:8080", "list 'admin'"),
        ("workers.words.settings.broker.url", "nats://nats", "list 'broker'"),
        ("settings.broker.username", "me", "leave settings.broker.username out"),
        ("defaults.rollingUpdate.maxSurge", 0, "could never roll"),
        ("workers.idle", {"replicas": 1}, "nothing to run"),
        ("tools.idle", {"settings": {"tools": {"bubblewrap": "off"}}}, "nothing to run"),
        ("tools.scripts", {"apps": ["tools.py"]}, "needs settings.tools.bubblewrap"),
        ("settings.llms.writer", {"model": "m", "api_key": "secret"}, "api_key"),
        ("replicaCount", 3, "replicaCount"),
        ("workers.words.replica", 3, "replica"),
        ("directory.autoscaling", {}, "autoscaling"),
        ("settings.retension", "1d", "retension"),
        ("workers.words.autoscaling", {"processors": ["a"], "minReplicas": 3, "maxReplicas": 2}, "above"),
        (f"workers.{'w' * 50}", {"apps": ["app.py"]}, "Shorten"),
        ("secrets", {f"{it}Password": {"name": ""} for it in ("worker", "directory")}, "cannot log in"),
    ],
)
def test_a_bad_value_is_refused_by_name(path, value, blamed):
    done = helm.template("prod", nested(path, value))
    assert done.returncode and blamed in done.stderr.replace("/", "."), done.stderr


@pytest.mark.parametrize(
    ("path", "value", "blamed"),
    [
        ("secrets.entrypointKey.name", "", "secrets.entrypointKey.name"),
        ("secrets.entrypointKey", {"name": "fabric-prod", "key": "key"}, "could pose"),
        ("secrets.entrypointPassword", {"name": "fabric-prod", "key": "worker-password"}, "could pose"),
        ("secrets.entrypointPassword.name", "", "secrets.entrypointPassword.name"),
        ("defaults.secretEnv.FABRIC_ENTRYPOINT__KEY", {"name": "a", "key": "b"}, "FABRIC_ENTRYPOINT__KEY"),
        ("settings.entrypoint.key", "c2VjcmV0", "key"),
        ("settings.entrypoint.tls_cert", "/etc/fabric/tls/tls.crt", "tls_key"),
        ("settings.broker", {"url": "tls://nats", "username": "node"}, "a broker login of its own"),
        ("entrypoint.settings.allow_cleartext", [], "list 'entrypoint'"),
        ("entrypoint.ports", {"http": 0, "grpc": 0, "mqtt": 0}, "has no front"),
        ("entrypoint.ports.http", 0, "Ingress needs"),
        ("entrypoint.ports.http", 80, "entrypoint.ports.http"),
        ("entrypoint.ports.grpc", 9464, "are the same"),
        ("entrypoint.ingress.host", "", "entrypoint.ingress.host"),
    ],
)
def test_a_bad_value_of_the_entrypoint_is_refused_by_name(path, value, blamed):
    done = helm.template("prod", helm.FRONTED, nested(path, value))
    assert done.returncode and blamed in done.stderr.replace("/", "."), done.stderr


def test_a_peer_has_the_same_settings_in_the_schema_and_in_the_code():
    offered = SCHEMA["definitions"]["peer"]["properties"]
    assert offered.keys() == PeerSetting.model_fields.keys()
    assert offered["quota"]["properties"].keys() == Quota.model_fields.keys()


@pytest.mark.parametrize(
    ("path", "value", "blamed"),
    [
        ("secrets.linkKey.name", "", "secrets.linkKey.name"),
        ("secrets.linkKey", {"name": "fabric-prod", "key": "key"}, "could pose"),
        ("secrets.linkPassword.name", "", "secrets.linkPassword.name"),
        ("defaults.secretEnv.FABRIC_LINKS__KEY", {"name": "a", "key": "b"}, "FABRIC_LINKS__KEY"),
        ("link.enabled", False, "Set link.enabled"),
        ("link.port", 0, "Nothing connects this stage and the peer shop"),
        ("link.port", 9464, "are the same"),
        ("settings.links.name", "tax", "own name"),
        ("settings.links.peers.tax.keys", ["c2VjcmV0"], "tax.keys"),
        ("settings.links.peers.tax.keys", [helm.PEER_KEYS["law"]], "law and tax have the same key"),
        ("settings.links.peers.tax.dial", "tax.example", "tax.dial"),
        ("settings.links.peers.tax.namespace", "tax", "not both"),
        ("settings.links.peers.law.namespace", "acme/prod", "own namespace"),
    ],
)
def test_a_bad_value_of_a_link_is_refused_by_name(path, value, blamed):
    done = helm.template("prod", helm.LINKED, nested(path, value))
    assert done.returncode and blamed in done.stderr.replace("/", "."), done.stderr


@pytest.mark.parametrize(
    ("links", "blamed"), [({"name": "acme"}, "has no peer"), ({"peers": helm.PEERS}, "settings.links.name")]
)
def test_the_link_role_needs_a_name_and_a_peer(links, blamed):
    assert blamed in helm.template("prod", {**helm.LINKED, "settings": {"links": links}}).stderr


@pytest.mark.parametrize("release", ["2030-prod", "acme.prod"])
def test_a_release_whose_name_no_service_can_have_is_refused(release):
    assert (
        "cannot name a Service" in helm.run("template", release, helm.CHART, *helm.values_of("prod")).stderr
    )


def test_a_workers_own_tag_is_not_overruled_by_the_shared_digest():
    digest = "sha256:" + "a" * 64
    manifests = helm.render("prod", nested("image.digest", digest), nested("workers.words.image.tag", "2.0"))
    worker, directory = (
        helm.pod_of(manifests["Deployment", f"prod-{name}"])["containers"][0]["image"]
        for name in ("worker-words", "directory")
    )
    assert worker.endswith(":2.0") and directory.endswith(digest)
