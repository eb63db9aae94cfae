import httpx

from fabric.inmemory_broker.channel import refused
from fabric.inmemory_broker.connection import Connection
from tests.fronts.serving import serve


async def test_an_entrypoint_opens_although_the_broker_is_away_as_it_checks_its_login(monkeypatch):
    """As when a short command that lent the desktop's broker ends just then."""
    asked = []

    def send(self, message):
        asked.append(message.topic)
        return refused("The broker is not connected.")

    monkeypatch.setattr(Connection, "send", send)
    async with serve("http") as served, httpx.AsyncClient() as http:
        assert (await http.get(f"{served.url}/openapi.json")).status_code == 200
    assert served.node._mesh.topics.trust("default") in asked
