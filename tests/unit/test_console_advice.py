"""The console names its own controls where a message names a command or an option."""

import ast
import re
from pathlib import Path

import pytest

from rowmill.console.advice import SERVER_COMMANDS, reworded

ROOT = Path(__file__).parents[2]
# Only commands that work with files on the user's machine reach these, or they start other programs.
NEVER_IN_THE_CONSOLE = (
    "registry/files/",
    "registry/kinds/job/javascript_handler.py",
    "registry/languages/documents.py",
    "registry/learning/fine_tuning/bundle-files/",
    "registry/operations/exporting.py",
    "registry/operations/loading.py",
    "workers/batches/uninstalling.py",
    "workers/celery.py",
)
MENTION = re.compile(rf"(?<![\w-])--[a-z]|`rowmill (?!{'|'.join(SERVER_COMMANDS)})")


def texts(node):
    """The strings below a node, apart from docstrings. A value in an f-string is given as `x`."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "x" for part in node.values)
        children = [part.value for part in node.values if isinstance(part, ast.FormattedValue)]
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
        children = []
    else:
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        children = [] if is_docstring else ast.iter_child_nodes(node)
    for child in children:
        yield from texts(child)


def test_every_command_and_option_that_a_message_names_has_words_in_the_console():
    left = []
    for path in (path for package in ("registry", "workers", "beat") for path in (ROOT / package).rglob("*.py")):
        name, source = path.relative_to(ROOT).as_posix(), path.read_text()
        if not name.startswith(NEVER_IN_THE_CONSOLE) and MENTION.search(source):
            left += [f"{name}: {text}" for text in texts(ast.parse(source)) if MENTION.search(reworded(text))]
    assert left == [], "add these to rowmill/console/advice.py"


@pytest.mark.parametrize(
    ("message", "in_the_console"),
    [
        ("add --allow-delete to go on", "tick “Allow deletes” to go on"),
        ("run `rowmill enable tickets` first", "use “Enable pipeline” of tickets first"),
        ("until `rowmill backfill start t --stale`", "until “Backfill” of t with the stale rows"),
        ("`rowmill run t --set day=VALUE` starts one", "“Run” of t with a run value starts one"),
        ("which is above --max-usd 0.5; nothing", "which is above the dollar limit 0.5; nothing"),
        ("start `rowmill worker --queues gpu`", "start `rowmill worker` with the queue gpu"),
        ("syntax error near SELECT 1 --allowed, a--all", "syntax error near SELECT 1 --allowed, a--all"),
        (None, ""),
    ],
)
def test_rewording(message, in_the_console):
    assert reworded(message) == in_the_console
