from contextlib import AsyncExitStack

import pytest

from tests.store.stores import OnPostgres, Store


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    return Store(tmp_path) if request.param == "sqlite" else OnPostgres(request.getfixturevalue("postgres"))


@pytest.fixture
async def connect(store):
    """Each call gives another process's connection to the same store."""
    async with AsyncExitStack() as stack:

        async def connect():
            database = await store.open()
            stack.push_async_callback(database.close)
            return database

        yield connect


@pytest.fixture
async def database(connect):
    return await connect()
