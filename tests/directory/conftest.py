import logging

import pytest

from tests.directory.mesh import Mesh


@pytest.fixture
async def mesh(request, caplog):
    """Unless a test asks for `caplog`, it is normal operation and may log no warning."""
    async with Mesh() as mesh:
        yield mesh
    if "caplog" not in request.function.__code__.co_varnames:
        assert [each.message for each in caplog.get_records("call") if each.levelno >= logging.WARNING] == []
