from contextlib import closing

import anthropic
import openai
import pytest

from rowmill.testing.simulator import running
from tests.simulator.batchers import AnthropicBatcher, OpenAIBatcher
from tests.simulator.caller import ECHO, Caller, strict, user

STRICTLY = {"api_key": "right", "max_retries": 0, "_strict_response_validation": True}


@pytest.fixture(scope="package")
def sim():
    with running() as simulator:
        yield simulator


@pytest.fixture
def model(request):
    return request.node.name


@pytest.fixture
def connect(sim, model):
    """Opens a connection of its own for each call, so that several requests can be in flight."""
    callers = []

    def connect(name=model):
        callers.append(Caller(sim.url, name))
        return callers[-1]

    yield connect
    for caller in callers:
        caller.close()


@pytest.fixture
def caller(sim, model):
    with closing(Caller(sim.url, model)) as caller:
        yield caller


@pytest.fixture(scope="package")
def clients(sim):
    with (
        openai.OpenAI(base_url=f"{sim.url}/v1", **STRICTLY) as plain,
        openai.AzureOpenAI(azure_endpoint=sim.url, api_version="2024-10-21", **STRICTLY) as azure,
        anthropic.Anthropic(base_url=sim.url, **STRICTLY) as claude,
    ):
        yield {"openai": plain, "azure": azure, "anthropic": claude}


@pytest.fixture
def ask(clients, model):
    def ask(api, schema=ECHO, **members):
        cap_field = "max_completion_tokens" if members.get("model", "").startswith("gpt-") else "max_tokens"
        members = {"model": model, cap_field: 100, "messages": [user("x" * 400)]} | members
        if api == "anthropic":
            output_config = {"format": {"type": "json_schema", "schema": schema}} if schema else anthropic.omit
            return clients[api].messages.create(output_config=output_config, **members)
        return clients[api].chat.completions.create(response_format=strict(schema), **members)

    return ask


@pytest.fixture
def gpt(clients, model):
    return OpenAIBatcher(clients["openai"], model)


@pytest.fixture
def claude(clients, model):
    return AnthropicBatcher(clients["anthropic"], model)


@pytest.fixture(params=["gpt", "claude"])
def batcher(request):
    return request.getfixturevalue(request.param)
