import asyncio

import pytest

from vagen_jax.model_servers.access import Credentials
from vagen_jax.model_servers.failures import Cause, RequestFailed
from vagen_jax.model_servers.requester import Requester


@pytest.mark.parametrize(("outages", "kind"), [(0, Cause.TIMEOUT), (1, Cause.UNAVAILABLE)])
def test_a_deadline_that_passes_during_an_outage_is_an_outage(outages, kind):
    attempts = []

    async def send():
        attempts.append(None)
        if len(attempts) <= outages:
            raise RequestFailed(Cause.UNAVAILABLE, "no connection", delay=0.001)
        await asyncio.Event().wait()

    async def ask():
        request = Requester(Credentials(None, "KEY", "a-test-key", ()), retries=3, group="api")
        return await request(send, asyncio.get_running_loop().time() + 1)

    assert asyncio.run(ask()).kind is kind
