import json
import os
import re
from decimal import Decimal

import pytest

from registry.errors import RowmillError
from registry.settings.loading import load_settings
from registry.settings.model import LOCAL_STACK, Settings

MAIN = '[providers.main]\nbase_url = "http://127.0.0.1:8000/v1/"\n'


@pytest.fixture
def load(write, monkeypatch):
    for name in [name for name in os.environ if name.startswith("ROWMILL_")]:
        monkeypatch.delenv(name)

    def load(content=None, **variables):
        if content is not None:
            write("rowmill.toml", content)
        for name, value in variables.items():
            monkeypatch.setenv(f"ROWMILL_{name}", value)
        return load_settings()

    return load


def test_no_file_is_needed(load):
    settings = load()
    assert settings == Settings.parse({})
    assert " ".join(settings.providers) == "openai anthropic ollama gemini openrouter groq mistral deepseek"
    with pytest.raises(RowmillError, match="ROWMILL_DATABASE_URL is not set"):
        settings.url("database")


def test_a_variable_overrides_the_file_unless_it_is_empty(load):
    settings = load(
        "lease_seconds = 20\nmax_attempts = 3", LEASE_SECONDS="30 ", MAX_ATTEMPTS="", LOG_LEVEL="DEBUG", PORT="tcp://x"
    )
    assert (settings.lease_seconds, settings.max_attempts, settings.log_level) == (30, 3, "debug")


def test_a_file_from_windows_is_read(load):
    content = MAIN + 'rpm = "5000"\n[providers.main.prices."m-4.1"]\ninput = 0.1\noutput = "2.00"\n'
    main = load(content.replace("\n", "\r\n").encode("utf-8-sig")).provider("main")
    assert (main.base_url, main.rpm) == ("http://127.0.0.1:8000/v1", 5000)
    assert (main.prices["m-4.1"].input, main.prices["m-4.1"].output) == (Decimal("0.1"), 2)


def test_a_built_in_provider_is_changed_member_by_member(load):
    openai = load('[providers.openai]\nrpm = 10\napi_key_env = ""').provider("openai")
    assert (openai.rpm, openai.base_url, openai.api_key_env) == (10, "https://api.openai.com/v1", None)


def test_the_stack_of_this_folder_serves_only_when_no_url_is_set(load, write):
    write(LOCAL_STACK, json.dumps({"database_url": "postgresql:///local", "redis_url": "redis://local"}))
    assert load().database_url == "postgresql:///local"
    settings = load(DATABASE_URL="postgresql://u:secret@db/own")
    assert (settings.database_url, settings.redis_url) == ("postgresql://u:secret@db/own", None)
    assert "secret" not in repr(settings)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lease_second = 20", "lease_second: unknown member; did you mean 'lease_seconds'?"),
        ("lease_seconds = 1", "lease_seconds: should be greater than or equal to 2"),
        ('lease_seconds = "15s"', "with no comma, unit or currency sign, not '15s'"),
        ("shutdown_seconds = inf", "shutdown_seconds: should be a number"),
        ("answer_retention_days = 99999999999", "should be less than or equal to 36500"),
        ("max_attempts = true", "max_attempts: should be a number"),
        ('environment = "a b"', "environment: should be up to 64 letters"),
        ('log_level = "loud"', "'warning' or 'error', not 'loud'"),
        ("\nlog_level = info", "line 2"),
        ("log_level = 'info'".encode("utf-16"), "utf-8"),
        ("[[providers]]", "providers: should be a mapping"),
        ("[providers.main]", "providers.main.base_url: is required"),
        (MAIN + "lease_seconds = 20", "it belongs above the first [table]"),
        (MAIN + "api_version = 2024-10-21", "api_version: should be text; put quotes around it"),
        (MAIN + 'api_key = "sk-secret"', "did you mean 'api_key_env'?"),
        (MAIN + 'api_key_env = "sk-secret"', "should be the name of the variable that holds the key"),
        (MAIN + "[providers.main.prices.m-4.1]\ninput = 1\noutput = 1", 'needs quotes, as in prices."m-4.1"'),
        (MAIN.replace("http://", ""), "starts with http:// or https://"),
        (MAIN.replace("v1/", "v1?key=secret"), "with no space, ? or #"),
        (MAIN.replace("8000", "port"), "base_url: Port could not be cast"),
        (MAIN.replace("v1/", "v1/chat/completions"), "should end before /chat/completions"),
    ],
)
def test_a_bad_file_gets_one_message_that_repeats_no_secret(load, content, message):
    with pytest.raises(RowmillError, match=rf"^rowmill\.toml: .*{re.escape(message)}.*$") as refusal:
        load(content)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"MAX_LOG_ROWS": "5,000"}, "ROWMILL_MAX_LOG_ROWS: should be a number in plain digits"),
        ({"EMBEDDED_WHEELS_ONLY": "maybe"}, "ROWMILL_EMBEDDED_WHEELS_ONLY: should be true or false"),
        ({"DEFAULT_DAILY_CALL": "5"}, "unknown setting; did you mean ROWMILL_DEFAULT_DAILY_CALLS?"),
        ({"CONFIG": "gone.toml"}, "gone.toml: No such file or directory"),
    ],
)
def test_a_bad_variable_is_named(load, variables, message):
    with pytest.raises(RowmillError, match=re.escape(message)):
        load(**variables)


def test_problems_come_together(load):
    with pytest.raises(RowmillError, match=r"^ROWMILL_LEASE_SECONDS: .*\nrowmill\.toml: max_attempts: .*$"):
        load("max_attempts = 0", LEASE_SECONDS="0")


@pytest.mark.parametrize(("name", "hint"), [("OpenAI", "did you mean 'openai'"), ("zzz", "add [providers.zzz]")])
def test_an_unknown_provider_comes_with_advice(load, name, hint):
    with pytest.raises(RowmillError, match=re.escape(hint)):
        load().provider(name)
