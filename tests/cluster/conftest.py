from contextlib import AsyncExitStack

import pytest

from tests.cluster.parts import Redis, open_cluster


@pytest.fixture
async def redis(tmp_path):
    async with AsyncExitStack() as stack:
        yield await Redis(stack, tmp_path).start()


@pytest.fixture
async def cluster(tmp_path):
    async with open_cluster(tmp_path) as cluster:
        yield cluster
