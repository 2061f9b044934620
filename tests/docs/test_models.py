"""The models that Rowmill recommends are ones that the providers' own SDKs list as current."""

import inspect
import re
from pathlib import Path
from typing import get_args

import pytest
from anthropic._data.deprecated_models import DEPRECATED_MODELS
from anthropic.types import Model
from openai.types.shared import chat_model

ROOT = Path(__file__).parents[2]
SUFFIXES = {".md", ".py", ".yaml", ".yml", ".toml", ".html", ".js"}
FOLDERS = ("docs", "examples", "deploy", "rowmill", "registry", "workers", "beat")
FILES = [
    ROOT / "README.md",
    ROOT / "docker-compose.yml",
    *(path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in SUFFIXES),
]
# A model is recommended where it is written as a user would write it: after its provider, or as the key of a price.
RECOMMENDED = re.compile(r'(?:\b(?:openai|anthropic)/|prices\."?)((?:gpt-\d|o\d|claude-)[\w.-]*\w)')
CAP = re.compile(r'max_(?:completion_)?tokens"?: (\d+)')


def deprecated_models():
    # OpenAI's SDK lists them only in the text below the type.
    notice = inspect.getsource(chat_model).partition("Deprecated values:")[2]
    return {*re.findall(r'"([\w.-]+)"', notice), *DEPRECATED_MODELS}


def test_the_deprecated_models_are_found_in_the_sdks():
    assert {"gpt-4.1-mini", "gpt-3.5-turbo"} <= deprecated_models()


@pytest.mark.parametrize(
    ("text", "model"),
    [("model: openai/gpt-4.1-mini.", "gpt-4.1-mini"), ('prices."o4-mini"]', "o4-mini"), ("openai/deployments", None)],
)
def test_a_recommendation_is_found_in_text(text, model):
    assert RECOMMENDED.findall(text) == ([model] if model else [])


def test_no_example_has_a_cap_that_reasoning_would_use_up():
    examples = [path for path in FILES if path.suffix in (".md", ".yaml")]
    caps = {(int(cap), path.name) for path in examples for cap in CAP.findall(path.read_text())}
    assert {(cap, name) for cap, name in caps if cap < 1000} == set()


def test_every_recommended_model_is_current():
    current = {*get_args(chat_model.ChatModel), *get_args(get_args(Model)[0])} - deprecated_models()
    named = {(model, str(path.relative_to(ROOT))) for path in FILES for model in RECOMMENDED.findall(path.read_text())}
    assert "README.md" in {path for _, path in named}
    assert {(model, path) for model, path in named if model not in current} == set()
