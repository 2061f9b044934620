from contextlib import ExitStack

import httpx
import pytest


@pytest.fixture
def http(fleet):
    """Makes plain HTTP clients for a role, or for none."""
    with ExitStack() as exits:

        def make(role="admin"):
            headers = {"authorization": f"Bearer {fleet.token(role)}"} if role else {}
            return exits.enter_context(
                httpx.Client(base_url=fleet.address, headers=headers, trust_env=False, timeout=60)
            )

        yield make
