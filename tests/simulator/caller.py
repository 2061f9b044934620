"""A plain client of the OpenAI route, which can send now and read later."""

import json
import time
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit

STRING = {"type": "string"}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


ECHO = closed(echo=STRING)


def strict(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}


def user(text):
    return {"role": "user", "content": text}


def block(text):
    return {"type": "text", "text": text}


def marked(text):
    return block(text) | {"cache_control": {"type": "ephemeral"}}


def repair(text):
    return [user(text), {"role": "assistant", "content": "?"}, user("That answer was not valid: it is not JSON.")]


def pack(subjects, fields=ECHO, id_field="id"):
    """The prompt and schema of a packed call, whose ids count from 0."""
    items = [{"id": str(position), "request": subject} for position, subject in enumerate(subjects)]
    result = closed(**{id_field: STRING}, **fields["properties"])
    prompt = "Answer each.\n" + json.dumps({"items": items}, ensure_ascii=False)
    return prompt, closed(results={"type": "array", "items": result})


def until(condition):
    """The simulator is another process, so there is no event to wait on."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Response(NamedTuple):
    status: int
    headers: object
    body: dict

    @property
    def text(self):
        return self.body["choices"][0]["message"]["content"]

    @property
    def answer(self):
        return json.loads(self.text)


class Caller:
    def __init__(self, url, model):
        self._model = model
        self._connection = HTTPConnection(urlsplit(url).netloc, timeout=30)

    def send(self, prompt="hello", schema=ECHO, **members):
        messages = [user(prompt)] if isinstance(prompt, str) else prompt
        body = {"model": self._model, "messages": messages, "response_format": schema and strict(schema), **members}
        self._connection.request("POST", "/v1/chat/completions", json.dumps(body).encode())
        return self

    def read(self):
        response = self._connection.getresponse()
        return Response(response.status, response.headers, json.load(response))

    def ask(self, *arguments, **members):
        return self.send(*arguments, **members).read()

    def close(self):
        self._connection.close()
