"""Each provider's batches through its own SDK, in terms that let one test drive both."""

import json

from openai.types.chat import ChatCompletion

from tests.simulator.caller import ECHO, strict, user


class OpenAIBatcher:
    api = "openai"

    def __init__(self, client, model):
        self.client, self.batches, self.model = client, client.batches, model

    def request(self, custom_id, prompt, **members):
        body = {"model": self.model, "max_tokens": 100, "messages": [user(prompt)], "response_format": strict(ECHO)}
        return {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body | members}

    def upload(self, requests):
        content = "".join(f"{json.dumps(request)}\n" for request in requests).encode()
        return self.client.files.create(file=("requests.jsonl", content), purpose="batch")

    def send(self, requests, **options):
        order = {"endpoint": "/v1/chat/completions", "completion_window": "24h"} | options
        return self.batches.create(input_file_id=self.upload(requests).id, **order)

    def create(self, prompts, **options):
        return self.send([self.request(f"r{number}", prompt) for number, prompt in enumerate(prompts)], **options)

    def has_ended(self, id):
        return self.batches.retrieve(id).status != "in_progress"

    def lines(self, file_id):
        return [json.loads(line) for line in self.client.files.content(file_id).iter_lines()] if file_id else []

    def results(self, id):
        """By custom_id: the echo, or why there is none."""
        batch, results = self.batches.retrieve(id), {}
        for line in self.lines(batch.output_file_id):
            message = ChatCompletion.model_validate(line["response"]["body"]).choices[0].message
            results[line["custom_id"]] = json.loads(message.content)["echo"]
        for line in self.lines(batch.error_file_id):
            results[line["custom_id"]] = "errored" if line["response"] else line["error"]["code"].removeprefix("batch_")
        assert len(results) == batch.request_counts.completed + batch.request_counts.failed
        return results


class AnthropicBatcher:
    api = "anthropic"

    def __init__(self, client, model):
        self.client, self.batches, self.model = client, client.messages.batches, model

    def request(self, custom_id, prompt, **members):
        wanted = {"format": {"type": "json_schema", "schema": ECHO}}
        params = {"model": self.model, "max_tokens": 100, "messages": [user(prompt)], "output_config": wanted}
        return {"custom_id": custom_id, "params": params | members}

    def send(self, requests, **options):
        return self.batches.create(requests=requests, **options)

    create = OpenAIBatcher.create

    def has_ended(self, id):
        return self.batches.retrieve(id).processing_status == "ended"

    def results(self, id):
        return {line.custom_id: _outcome(line.result) for line in self.batches.results(id)}


def _outcome(result):
    if result.type == "succeeded":
        return json.loads(result.message.content[0].text)["echo"]
    return result.type.replace("canceled", "cancelled")
