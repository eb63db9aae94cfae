import base64
import re
from datetime import timedelta
from operator import attrgetter
from pathlib import Path

import pytest

import fabric
from fabric.api.setting_yaml import read_yaml
from fabric.api.settings import Settings
from fabric.api.sources import NAMES, load_settings, settings_from
from tests.contracts.saved_forms import each_saved_form

ROOT = Path(__file__).parents[2]
KEY = base64.b64encode(b"a secret key of thirty-two bytes").decode()


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def refusal(*arguments):
    with pytest.raises(fabric.ConfigError) as refusal:
        load_settings(*arguments)
    return str(refusal.value)


async def start_up_error(**arguments):
    before = set(Path().rglob("*"))
    with pytest.raises(fabric.ConfigError) as refusal:
        async with fabric.connect(**arguments):
            pass
    assert set(Path().rglob("*")) == before
    return refusal.value


class TestSources:
    def test_arguments_beat_the_environment_which_beats_dotenv_which_beats_the_file(self, monkeypatch):
        write("fabric.yaml", "identity: file\nlease: {renew: 1, ttl: 9}")
        assert load_settings().identity == "file"
        write(".env", "FABRIC_IDENTITY=dotenv\nFABRIC_LEASE__RENEW=2")
        assert load_settings().identity == "dotenv"
        monkeypatch.setenv("FABRIC_IDENTITY", "environment")
        assert load_settings(None, {"identity": None}).identity == "environment"
        settings = load_settings(None, {"identity": "argument"})
        assert (settings.identity, settings.lease.renew, settings.lease.ttl) == ("argument", 2, 9)

    @pytest.mark.parametrize(
        ("variable", "setting", "value"),
        [
            ("FABRIC_NAMESPACE", "namespace", "acme/prod"),
            ("FABRIC_STATE_DIR", "state_dir", Path("my state")),
            ("FABRIC_IDENTITY", "identity", "007"),
            ("FABRIC_BROKER__URL", "broker.url", "memory://"),
            ("FABRIC_STORE__URL", "store.url", "sqlite:///data/Mesh.db"),
            ("FABRIC_BLOBS__URL", "blobs.url", "[blobs]"),
            ("FABRIC_CLUSTER__ID", "cluster.id", "1.10"),
            ("FABRIC_RETRY__MAX_ATTEMPTS", "retry.max_attempts", 3),
            ("fabric_identity", "identity", "null"),
        ],
    )
    def test_each_variable_sets_its_setting(self, monkeypatch, variable, setting, value):
        monkeypatch.setenv(variable, str(value))
        assert attrgetter(setting)(load_settings()) == value

    def test_keys_and_lists_come_from_variables(self, monkeypatch):
        for name, value in {"KEY": KEY, "OLD_KEYS": "a=, b=", "ROLES": "worker"}.items():
            monkeypatch.setenv(f"FABRIC_{name}", value)
        settings = load_settings()
        assert [each.get_secret_value() for each in (settings.key, *settings.old_keys)] == [KEY, "a=", "b="]
        assert settings.roles == {"worker"}

    def test_an_empty_value_is_no_value(self, monkeypatch):
        write("fabric.yaml", 'store: {url: ""}\nkey: NULL\nlease:')
        monkeypatch.setenv("FABRIC_RETENTION", "")
        assert load_settings(None, {"state_dir": ""}) == Settings()

    def test_a_named_file_or_a_mapping_stands_in_for_the_default_file(self):
        write("fabric.yaml", "identity: default")
        write("other.yaml", "namespace: other")
        assert (
            load_settings("other.yaml")
            == load_settings({"namespace": "other"})
            == Settings(namespace="other")
        )

    def test_files_are_found_up_to_the_repositorys_root_and_their_paths_start_there(
        self, tmp_path, monkeypatch
    ):
        write("fabric.yaml", "identity: outside")
        write("repo/.git/HEAD", "")
        write("repo/src/app.py", "")
        monkeypatch.chdir("repo/src")
        assert load_settings().identity == "node"
        write("../fabric.yml", "state_dir: state")
        write("../.env", "FABRIC_STORE__URL=data/mesh.db")
        settings = load_settings()
        assert (settings.state_dir, settings.store.url) == (
            tmp_path / "repo/state",
            f"{tmp_path}/repo/data/mesh.db",
        )

    def test_a_tilde_is_the_home_folder(self, tmp_path, monkeypatch):
        monkeypatch.setenv("HOME", str(tmp_path))
        assert settings_from({"state_dir": "~/state"}).state_dir == tmp_path / "state"
        assert settings_from({"state_dir": "~no-such-user"}).state_dir == Path("~no-such-user")

    def test_settings_for_tests_ignore_files_and_the_environment(self, monkeypatch):
        write("fabric.yaml", "identity: file")
        monkeypatch.setenv("FABRIC_NAMESPACE", "environment")
        assert (settings_from({}).identity, settings_from({}).namespace) == ("node", "solace-agent-mesh")


class TestSpellings:
    @each_saved_form
    def test_files_are_read_however_they_were_saved(self, save, monkeypatch):
        write("mes données/fabric.yaml", save("identity: Zoë # née\nretry:\n  backoff: 2s\n"))
        write("mes données/.env", save('FABRIC_NAMESPACE=acme\n# é\nexport FABRIC_STATE_DIR="/l\'état"\n'))
        monkeypatch.chdir("mes données")
        assert load_settings() == Settings(
            identity="Zoë", retry={"backoff": 2}, namespace="acme", state_dir="/l'état"
        )

    @pytest.mark.parametrize(
        "line", ["retry: {maxAttempts: 2}", "retry: {max-attempts: 2}", "Retry.MAX_ATTEMPTS: 2"]
    )
    def test_a_name_has_several_spellings(self, line):
        write("fabric.yaml", line)
        assert load_settings().retry.max_attempts == 2

    @pytest.mark.parametrize("word", ["no", "010", "1.10", "2030-01-31"])
    def test_yaml_does_not_turn_a_word_into_something_else(self, word):
        write("fabric.yaml", f"namespace: {word}")
        assert load_settings().namespace == word

    @pytest.mark.parametrize(
        ("given", "seconds"),
        [("250ms", 0.25), ("1.5 m", 90), ("2h", 7200), ("7d", 604_800), ("3", 3), (timedelta(minutes=1), 60)],
    )
    def test_a_duration_may_have_a_unit(self, given, seconds):
        assert settings_from({"retention": given}).retention == seconds

    def test_the_lines_of_other_programs_in_dotenv_may_be_anything(self):
        write(".env", "not a line at all\nMY_FABRIC_SOFTENER yes\n# FABRIC_OLD\nFABRIC_IDENTITY=a#$b # note")
        assert load_settings().identity == "a#$b"


class TestMistakes:
    @pytest.mark.parametrize(
        ("name", "text", "cause"),
        [
            ("fabric.yaml", "namspace: a", "fabric.yaml is not a setting. Did you mean 'namespace'?"),
            ("fabric.yaml", "broker: {ulr: a}", "Did you mean 'broker.url'?"),
            ("fabric.yaml", "max_attempts: 2", "Did you mean 'retry.max_attempts'?"),
            ("fabric.yaml", "broker: memory://", "is a group. Set one of its members, such as broker.url."),
            (
                "fabric.yaml",
                "identity: a\nidentity: b",
                "fabric.yaml:2: this is not valid YAML: 'identity' is given",
            ),
            ("fabric.yaml", "state_dir: a\nstateDir: b", "'state_dir' is given twice"),
            ("fabric.yaml", "lease:\n\tttl: 3", "fabric.yaml:2: this is not valid YAML"),
            ("fabric.yaml", "- a", "holds no settings"),
            ("fabric.yaml", "a: " + "{a: " * 1500, "nests too deeply"),
            ("fabric.yaml", "\nidentity: Zoë".encode("cp1252"), "fabric.yaml:2: the text is not valid UTF-8"),
            ("fabric.yaml", "retention: soon", "fabric.yaml is not valid: must be a number of seconds"),
            ("fabric.yaml", "retention: 99999999d", "less than or equal to"),
            ("fabric.yaml", "lease: {renew: 0}", "'lease.renew'"),
            ("fabric.yaml", "lease: {ttl: 6}", "ttl (6 s) must be at least 2.5 times renew (5 s)"),
            (
                "fabric.yaml",
                "roles: [boss]",
                "it must be 'worker', 'directory', 'entrypoint', 'tools' or 'link'",
            ),
            (
                "fabric.yaml",
                "cluster: {id: My Cluster}",
                "'My Cluster' is not a valid cluster id. It is set in",
            ),
            (".env", "FABRIC_BROKER_URL=a", ".env is not a setting. Did you mean 'FABRIC_BROKER__URL'?"),
            (".env", "A=1\n\nFABRIC_IDENTITY: a", ".env:3: this line cannot be read"),
            (".env", "FABRIC_MAX_PAYLOAD_BYTES=8MB", "'max_payload_bytes'"),
        ],
        ids=lambda value: str(value)[:30],
    )
    def test_one_in_a_file_is_named_with_its_place(self, name, text, cause):
        write(name, text)
        assert cause in refusal()

    @pytest.mark.parametrize(
        "when",
        ["!payload.urgent", "! payload.urgent", "!payload.a == payload.b", "!has(payload.a) && b", "!!a"],
    )
    def test_an_expression_that_yaml_would_take_for_a_tag_must_be_quoted(self, when):
        text = "route_profiles:\n  p:\n    rules:\n      - to: a\n        when: {}"
        write("fabric.yaml", text.format(when))
        assert "fabric.yaml:5" in refusal() and "starts with `!` must be in quotes" in refusal()
        write("fabric.yaml", text.format(f'"{when}"'))
        assert load_settings().route_profiles["p"][0].rules[0].when == when

    def test_an_unknown_variable_gets_the_nearest_if_one_is_near(self, monkeypatch):
        monkeypatch.setenv("FABRIC_NAMESPCE", "a")
        assert (
            refusal()
            == "'FABRIC_NAMESPCE' in the environment is not a setting. Did you mean 'FABRIC_NAMESPACE'?"
        )
        monkeypatch.setenv("FABRIC_COLOUR", "a")
        assert refusal() == "'FABRIC_COLOUR' in the environment is not a setting. Remove it."

    def test_a_named_file_must_exist(self):
        assert refusal("gone.yaml").startswith("Cannot read gone.yaml: No such file")

    @pytest.mark.parametrize(
        ("namespace", "rule"),
        [("", "must not be empty"), ("a/*", "wildcard"), ("a//b", "empty level"), ("a/q", "'a2a' or 'q'")],
    )
    async def test_a_bad_namespace_stops_start_up_with_its_rule_and_place(self, monkeypatch, namespace, rule):
        assert rule in str(await start_up_error(namespace=namespace))
        monkeypatch.setenv("FABRIC_NAMESPACE", namespace)
        text = str(await start_up_error())
        assert rule in text
        assert "It is set in the environment" in text

    @pytest.mark.parametrize("store", ["sqlite://", "sqlite:///:memory:", ":memory:", "sqlite:mesh.db"])
    async def test_a_store_must_be_a_file(self, store):
        assert "The store URL" in str(await start_up_error(store=store))

    async def test_the_parts_go_where_they_are_told(self, tmp_path):
        (tmp_path / "mes données").mkdir()
        store = (tmp_path / "mes données" / "mesh.db").as_uri().replace("file:", "sqlite:")
        async with fabric.connect(state_dir="l'état", store=store, broker="memory://"):
            assert Path("mes données/mesh.db").is_file()
            assert Path("l'état/key").is_file()


def everything_about(error):
    """All that a traceback or an error tracker could show, even of exceptions that are not displayed."""
    if error is None:
        return ""
    return (
        f"{error} {error!r} {vars(error)}"
        + everything_about(error.__cause__)
        + everything_about(error.__context__)
    )


class TestSecrets:
    @pytest.mark.parametrize("part", ["broker", "store", "blobs"])
    @pytest.mark.parametrize("start", ["mysql://", "postgresql//", "//", "", "sqlite://", "file://"])
    @pytest.mark.parametrize("password", ["hunter#2", "[hunter2", "hunter@2"])
    async def test_a_password_in_a_url_is_never_shown(self, part, start, password):
        error = await start_up_error(**{part: f"{start}ann:{password}@db.invalid/mesh"})
        assert f"The {part} URL" in str(error)
        assert "hunter" not in everything_about(error)

    @pytest.mark.parametrize(
        ("name", "text"),
        [
            ("fabric.yaml", f"key: {KEY[:-4]}"),
            ("fabric.yaml", f"old_keys: [{KEY[:-4]}]"),
            ("fabric.yaml", f"old_keys: {{{KEY}}}"),
            ("fabric.yaml", f"key: [{KEY}]"),
            ("fabric.yaml", f"key: '{KEY}"),
            ("fabric.yaml", f"key: {KEY}: x"),
            ("fabric.yaml", f"key: *{KEY[:-1]}"),
            ("fabric.yaml", f"key: !{KEY}"),
            ("fabric.yaml", f"key: {KEY}\nlease: {{ttl: 1}}"),
            ("fabric.yaml", f"key: {KEY} # é".encode("cp1252")),
            ("fabric.yaml", f"kye: {KEY}"),
            ("fabric.yaml", f"key:{KEY}"),
            ("fabric.yaml", "store: {url:pg://a:hunter2@b}"),
            ("fabric.yaml", "store: pg://a:hunter2@b"),
            ("fabric.yaml", "route_profiles: {p: {rules: [{to: a, token:hunter2}]}}"),
            ("fabric.yaml", "store: {url: pg://a:[hunter2@b}"),
            ("fabric.yaml", "store: {url: [pg://a:hunter2@b]}"),
            (".env", f"FABRIC_KEY:{KEY}"),
            (".env", f"FABRIC_KEY{KEY}"),
            (".env", f"FABRIC_KEY {KEY}"),
            (".env", f'FABRIC_KEY="{KEY}'),
            (".env", "FABRIC_STORE=pg://a:hunter2@b"),
        ],
    )
    async def test_a_mistake_in_a_file_shows_no_secret(self, name, text):
        write(name, text)
        shown = everything_about(await start_up_error()).lower()
        assert KEY[:8].lower() not in shown
        assert "hunter" not in shown

    def test_printing_the_settings_shows_none(self):
        settings = settings_from({"key": KEY, "old_keys": [KEY], "store.url": "pg://a:hunter2@b"})
        shown = f"{settings} {settings!r} {settings.store} {vars(settings)}"
        assert KEY[:8] not in shown
        assert "hunter" not in shown


def test_a_fault_deep_in_a_profile_is_placed():
    rules = [{"to": "a"}, {"to": "b", "fallback": ["c"]}]
    name = "p" * 60
    assert refusal({"route_profiles": {name: {"rules": rules}}}) == (
        f"'route_profiles.{name}.rules[1].fallback' in the config is not a setting. Did you mean 'fallbacks'?"
    )


def test_an_issuers_key_file_starts_at_the_file_that_names_it(tmp_path):
    (folder := tmp_path / "stage").mkdir()
    issuers = [f"{{name: i{n}, issuer: i, audience: a, key_file: {at}}}" for n, at in enumerate(("k", "/k"))]
    (folder / "a.yaml").write_text(f"entrypoint: {{issuers: [{', '.join(issuers)}]}}")
    found = load_settings(folder / "a.yaml").entrypoint.issuers
    assert [each.key_file for each in found] == [folder / "k", Path("/k")]


def test_the_variables_of_a_remote_command_are_no_settings(monkeypatch):
    Path(".env").write_text("FABRIC_URL=https://a\nFABRIC_TOKEN=b")
    monkeypatch.setenv("FABRIC_URL", "https://c")
    monkeypatch.setenv("FABRIC_TOKEN", "d")
    assert load_settings() == Settings()


class TestTheExample:
    PATH = ROOT / "config/desktop.yaml"

    def test_it_equals_the_defaults(self):
        assert load_settings(self.PATH) == Settings()

    def test_with_productions_it_leaves_no_setting_out(self):
        listed = set()
        for path in (self.PATH, self.PATH.with_name("production.yaml")):
            for name, value in read_yaml(path).items():
                members = value if isinstance(value, dict) else ()
                listed |= {f"{name}.{member}" for member in members} or {name}
        assert listed == set(NAMES)

    def test_nor_does_the_documentation(self):
        page = (ROOT / "docs/settings.md").read_text()
        assert [name for name in NAMES if not re.search(rf"^\| [^|]*`{name}`", page, re.MULTILINE)] == []


def test_an_item_that_is_no_mapping_is_refused_without_naming_a_class():
    with pytest.raises(fabric.ConfigError, match=r"it must be an object with named fields\."):
        load_settings({"entrypoint": {"issuers": [5]}})
