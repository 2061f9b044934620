"""Which path leads where: the providers' endpoints, and the controls under /_simulator/."""

import asyncio
import os
import re
from urllib.parse import unquote

import msgspec

from rowmill.testing.simulator.batches import AnthropicBatches, Files, OpenAIBatches
from rowmill.testing.simulator.behaviour import Behaviour, Script
from rowmill.testing.simulator.dialects import SimulatedAnthropic, SimulatedAzure, SimulatedOpenAI
from rowmill.testing.simulator.dialects.embeddings import (
    SimulatedAzureEmbeddings,
    SimulatedEmbeddings,
    SimulatedOllamaEmbeddings,
)
from rowmill.testing.simulator.exchange import Exchange
from rowmill.testing.simulator.models import Models
from rowmill.testing.simulator.wire import HttpConnection, HttpReply, RequestHead, plain_error

_DIALECTS = {
    "/v1/chat/completions": SimulatedOpenAI(),
    "/v1/messages": SimulatedAnthropic(),
    "/v1/embeddings": SimulatedEmbeddings(),
    "/api/embed": SimulatedOllamaEmbeddings(),
}
_AZURE = {"chat/completions": SimulatedAzure(), "embeddings": SimulatedAzureEmbeddings()}
# Below /v1 as well, so that one base_url serves every dialect. Azure's v1 API takes the deployment from the body.
_DEPLOYMENT = re.compile(r"(?:/v1)?/openai/(?:deployments/([^/]+)|v1)/(chat/completions|embeddings)")


class SimulatorRoutes:
    def __init__(self, models: Models, loop: asyncio.AbstractEventLoop) -> None:
        self._models = models
        self._loop = loop
        self._files = Files()
        self._openai_batches = OpenAIBatches(models, self._files)
        self._anthropic_batches = AnthropicBatches(models)

    def serve(self, connection: HttpConnection, head: RequestHead, body: bytes) -> None:
        if head.method == "POST" and (dialect := _DIALECTS.get(head.path)):
            Exchange(connection, dialect, dialect.read(head, body), self._models).begin(self._loop)
        elif head.method == "POST" and (deployment := _DEPLOYMENT.fullmatch(head.path)):
            dialect = _AZURE[deployment[2]]
            call = dialect.read(head, body, unquote(deployment[1] or ""))
            Exchange(connection, dialect, call, self._models).begin(self._loop)
        elif (rest := head.below("/v1/files")) is not None:
            connection.send(self._files.serve(head, rest, body))
        elif (rest := head.below("/v1/batches")) is not None:
            self._openai_batches.serve(connection, head, rest, body)
        elif (rest := head.below("/v1/messages/batches")) is not None:
            self._anthropic_batches.serve(connection, head, rest, body)
        else:
            try:
                reply = self._control(head, body)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                reply = plain_error(400, str(error))
            connection.send(reply)

    def _control(self, head: RequestHead, body: bytes) -> HttpReply:
        models = self._models
        name = head.query().get("model")
        result: object = None
        match head.method, head.path, name:
            case "GET", "/_simulator/pid", _:
                result = os.getpid()
            case "GET", "/_simulator/stats", _:
                result = models.stats(name)
            case "GET", "/_simulator/calls", _:
                result = models.calls(name)
            case "GET", "/_simulator/batches", str(model):
                result = models[model].batches
            case "GET", "/_simulator/stored", str(model):
                quoted = msgspec.json.encode(model)
                result = self._files.stored(quoted) + self._anthropic_batches.stored(quoted)
            case "POST", "/_simulator/reset", _:
                models.reset(name)
            case "POST", "/_simulator/release", str(model):
                models.release(model)
            case "PUT", "/_simulator/behaviour", str(model):
                models.configure(model, msgspec.json.decode(body, type=Behaviour))
            case "POST", "/_simulator/script", None:
                models.script(msgspec.json.decode(body, type=Script))
            case _:
                return plain_error(404, f"Unknown request URL: {head.method} {head.target}")
        return HttpReply(200, msgspec.json.encode(result))
