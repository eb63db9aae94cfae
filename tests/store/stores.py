"""An empty store of each kind, on a clock that the test moves."""

from fabric.base.addresses import parse_address
from fabric.store.postgres import PostgresDatabase
from fabric.store.sqlite import SqliteDatabase
from fabric.testing import FakeClock


class Store:
    def __init__(self, folder):
        self.clock = FakeClock()
        self._path = folder and folder / "store.db"

    async def open(self):
        database = SqliteDatabase(self._path, self.clock)
        await database.open()
        return database

    async def advance(self, seconds):
        await self.clock.advance(seconds)


class OnPostgres(Store):
    def __init__(self, server):
        super().__init__(None)
        self.address = parse_address(server.new_url(), "store")
        self._first = None

    async def open(self):
        database = PostgresDatabase(self.address)
        await database.open()
        if self._first is None:
            self._first = database
            await self.advance(0)
        return database

    async def advance(self, seconds):
        await self.clock.advance(seconds)
        now = f"CREATE OR REPLACE FUNCTION fabric_now() RETURNS float8 STABLE RETURN {self.clock.now()!r}"
        await self._first._connections.use(lambda connection: connection.execute(now))
