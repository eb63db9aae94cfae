"""Two operators follow the manual, each in a folder of their own, with real `fabric run` processes."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.cli.conftest import FABRIC, fabric  # noqa: F401
from tests.fronts.commanding import cli  # noqa: F401
from tests.links.meshes import PROTO, public
from tests.servers.mesh import new_key
from tests.servers.process import free_port
from tests.telemetry.scraper import Scraper
from tests.waiting import until

# ruff: noqa: F811

MANUAL = (Path(__file__).parents[2] / "docs" / "links.md").read_text()
APP = """
import fabric

trade, app = fabric.load_proto("trade.proto"), fabric.App()


@app.processor
async def assess(ask: trade.Ask) -> trade.Answer:
    return trade.Answer(words=len(ask.text.split()))
"""


class Operator:
    def __init__(self, folder, cli, fabric, monkeypatch):
        self.folder, self.processes = folder, []
        self._cli, self._fabric, self._monkeypatch = cli, fabric, monkeypatch
        folder.mkdir()

    async def __call__(self, *arguments, status=0):
        self._monkeypatch.chdir(self.folder)
        return await self._cli(*arguments, status=status)

    def apart(self, *arguments, status=0):
        """In a process that has loaded no contract."""
        return self._fabric(*arguments, status=status, cwd=self.folder)

    async def public_key(self):
        return (await self("link", "keygen")).stdout.strip()

    def follow_the_manual(self, peers_key, port):
        [text] = re.findall(rf"```yaml\n(# {self.folder.name}'s fabric.yaml.*?)```", MANUAL, re.S)
        text = re.sub(r"[\w.]+:7443", f"127.0.0.1:{port}", re.sub("link-0.…", peers_key, text))
        self.write("fabric.yaml", text)

    def write(self, name, text):
        (self.folder / "draft").write_text(text)
        (self.folder / "draft").replace(self.folder / name)

    def edit(self, old, new):
        text = (self.folder / "fabric.yaml").read_text()
        assert old in text
        self.write("fabric.yaml", text.replace(old, new))

    def run(self, *arguments):
        """What it says once it is ready."""
        with (log := self.folder / "log").open("a") as errors:
            command = [*FABRIC, "run", "--json", *map(str, arguments)]
            process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=errors)
        self.processes.append(process)
        line = process.stdout.readline()
        assert line, log.read_text()
        return json.loads(line)

    async def sees(self, *words):
        async def listed():
            return all(map((await self("link", "list")).stdout.__contains__, words))

        await until(listed)

    def findings(self, *arguments, status=0):
        found = self.apart("doctor", "--json", *arguments, status=status).json
        return {it["check"]: f"{it['status']}: {it['detail']}" for it in found if "link" in it["check"]}


@pytest.fixture
def operators(tmp_path, cli, fabric, monkeypatch):
    both = [Operator(tmp_path / name, cli, fabric, monkeypatch) for name in ("shop", "tax")]
    yield both
    for each in both:
        for process in each.processes:
            process.kill()
            process.communicate()
        assert not each.processes or "Traceback" not in (each.folder / "log").read_text()


async def test_they_set_a_link_up_call_over_it_change_a_key_and_revoke_one(operators):
    (shop, tax), port, monitor = operators, free_port(), Scraper()
    shops_key, taxs_key = await shop.public_key(), await tax.public_key()
    shop.follow_the_manual(taxs_key, port)
    tax.follow_the_manual(shops_key, port)
    tax.write("app.py", APP)
    shutil.copy(PROTO, tax.folder)
    assert "down: nothing listens there" in (await shop("link", "check", status=1)).stdout
    assert tax.findings()["link:shop"].startswith("skipped")

    tax.run("app.py", "--role", "worker")
    assert tax.run("--role", "link")["links"] == f"127.0.0.1:{port}"
    assert re.search(r"imports +tax\.assess\nexports +nothing$", (await shop("link", "check", "tax")).stdout)
    shop.edit("[assess]", "[asess]")
    said = (await shop("link", "check")).stdout
    assert re.search(r"assess +`imports` does not list it\n.* asess +the peer offers nothing of that", said)
    assert "`takes_passed_on`" in said
    shop.edit("[asess]", "[assess]")
    assert "no node with the role `link`" in (await shop("link", "list")).stdout
    shop.run("--monitor", monitor.port)
    await tax.sees("up, dialled from", "assess")
    [item] = (await tax("link", "check", "--json")).json["items"]
    assert (item["peer"], item["imports"], item["exports"]) == ("shop", [], ["assess"])
    assert shop.findings() == {
        "links": f"ok: This mesh is 'shop', with the key {shops_key}.",
        "link:tax": f"ok: It is up, dialled to 127.0.0.1:{port}, and imports tax.assess.",
    }
    await until(lambda: monitor.value("fabric_link_up", peer="tax") == 1)

    async def words_in(text):
        return (await shop("submit", "Ask", json.dumps({"text": text}))).json["words"]

    assert shop.apart("submit", "Ask", '{"text": "no proto here"}').json["words"] == 3
    assert "text" in (await shop("submit", "Ask", "{}", status=1)).stderr
    assert len((await tax("entities", "--owner", "link:shop")).stdout.splitlines()) == 2

    made = (await shop("link", "keygen", "--new", "--json")).json
    tax.edit(shops_key, f"{shops_key}, {made['public_key']}")
    assert await words_in("one") == 1
    shop.edit("name: shop", f"name: shop\n  key: {made['key']}")
    assert await shop.public_key() == made["public_key"]
    tax.edit(f"{shops_key}, ", "")
    assert "no peer lists" in (await tax("link", "revoke", shops_key)).stdout
    assert await words_in("one two") == 2

    assert "of 'shop' is revoked" in (await tax("link", "revoke", made["public_key"])).stdout
    assert "was already revoked" in (await tax("link", "revoke", made["id"])).stdout
    await tax.sees(f"{made['id']} (revoked)", "down")
    assert "this mesh's key" in shop.findings(status=1)["link:tax"]
    assert "revoked" in (await tax("link", "check", status=1)).stdout
    assert made["key"] not in (shop.folder / "log").read_text()


async def test_keygen_keeps_one_private_key_and_stores_none_for_servers(operators, monkeypatch):
    shop, tax = operators
    assert await shop.public_key() == await shop.public_key()
    assert (shop.folder / ".fabric" / "link-key").stat().st_mode & 0o077 == 0

    monkeypatch.setenv("FABRIC_PROFILE", "production")
    made = (await tax("link", "keygen", "--json")).json
    monkeypatch.setenv("FABRIC_LINKS__KEY", made["key"])
    assert await tax.public_key() == made["public_key"] == public(made["key"])
    assert not [*tax.folder.iterdir()]


async def test_each_mistake_is_named_with_its_remedy(operators):
    shop, tax = operators

    async def refusal(*arguments):
        return (await shop(*arguments, status=1)).stderr

    assert "has no links" in (await shop("link", "list")).stdout
    for command in (("link", "check"), ("link", "revoke", "0" * 16), ("run", "--role", "link")):
        assert "links.peers" in await refusal(*command)
    shop.follow_the_manual(private := new_key(), 1)
    assert "no public key" in (said := await refusal("link", "list")) and private not in said

    shop.follow_the_manual(await tax.public_key(), free_port())
    for command in (("link", "check"), ("run",)):
        assert "fabric link keygen" in await refusal(*command)
    findings = shop.findings(status=1)
    assert "no key for links" in findings["links"] and findings["link:tax"].startswith("skipped")
    assert shop.findings("--role", "worker") == {}

    shop.edit("imports:", "improts:")
    assert "is revoked" in (await shop("link", "revoke", await tax.public_key())).stdout
    shop.edit("improts:", "imports:")
    assert "(revoked)" in (await shop("link", "list")).stdout
    shop.edit(
        await tax.public_key(),
        json.loads((await tax("link", "keygen", "--new", "--json")).stdout)["public_key"],
    )

    assert "only its peers can" in await refusal("link", "revoke", await shop.public_key())
    assert "No peer has" in await refusal("link", "revoke", "0" * 16)
    assert "'tax'" in await refusal("link", "check", "taxx")
    shop.edit("dial:", "#")
    assert "Nothing connects this mesh and tax" in shop.findings(status=1)["links"]
    assert "links.listen" in (await shop("link", "check", status=1)).stdout
