"""Rewrites every saved version of a SQL pipeline, so that none deletes the rows that earlier runs gave.

KEY used to keep the rows that its SELECT no longer gave, which now takes KEEP ROWS. And a destination that overwrote
the whole table with one run's part of it is now refused, so it gets the mode that keeps the other parts.
"""

import json
import re
from pathlib import Path
from typing import Any

from alembic import op

revision = "0007"
down_revision = "0006"

# The grammar and the rules below are copies, because a migration must not change when they do.
_GAP = r"(?:\s|--[^\n]*+|/\*.*?\*/)"
_NAME = r"""(?:[^\W\d][\w$]*+|"(?:[^"]|"")++")"""
_PLACEHOLDER = re.compile(r"\{\{\s*+(run\.[\w-]++|fn\.today\(\))\s*+\}\}")
# The start of a comment, a whole string or quoted name, or a quote that is never closed.
_NOT_CODE = re.compile(
    r"""--[^\n\r]*|/\*|(?<![\w$])[eE]'(?:[^'\\]++|\\.|'')*+'|'[^']*+(?:''[^']*+)*+'|"[^"]*+(?:""[^"]*+)*+\""""
    r"""|(?<![\w$])\$(?P<tag>(?!\d)\w*+)\$.*?\$(?P=tag)\$|(?P<unclosed>['"]|(?<![\w$])\$(?!\d)\w*+\$)""",
    re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")


def _pattern(text: str) -> re.Pattern[str]:
    spaced = text.replace(" _ ", f"{_GAP}++").replace("~", f"{_GAP}*+")
    return re.compile(spaced, re.IGNORECASE | re.VERBOSE | re.DOTALL)


_KEYED_TABLE = _pattern(
    rf"""CREATE _ OR _ REFRESH _ TABLE _ (?: {_NAME} \. )? {_NAME} _ KEY ~ \( ~ {_NAME} ~ (?: , ~ {_NAME} ~ )*+ \)
    (?= ~ \b AS \b )"""
)
_REMOTE_VIEW = _pattern(rf"REFRESH _ SOURCE _ VIEW _ {_NAME} _ FROM \b")


def upgrade() -> None:
    connection = op.get_bind()
    connection.exec_driver_sql(Path(__file__).with_suffix(".sql").read_text())
    versions = connection.exec_driver_sql(
        "SELECT v.pipeline_id, v.generation, v.declaration::text FROM rowmill.versions v"
        " JOIN rowmill.pipelines p ON p.id = v.pipeline_id WHERE p.kind = 'sql'"
    )
    for pipeline_id, generation, text in versions.all():
        declaration = json.loads(text)
        if (rewritten := _rewritten(declaration)) != declaration:
            connection.exec_driver_sql(
                "UPDATE rowmill.versions SET declaration = %s::json WHERE pipeline_id = %s AND generation = %s",
                (json.dumps(rewritten, ensure_ascii=False), pipeline_id, generation),
            )


def _rewritten(declaration: dict[str, Any]) -> dict[str, Any]:
    rewritten = dict(declaration)
    if "sql" in declaration:
        rewritten["sql"] = _with_keep_rows(declaration["sql"])
    if "files" in declaration:
        rewritten["files"] = {name: _with_keep_rows(text) for name, text in declaration["files"].items()}
    if mode := _mode_that_keeps_other_runs(declaration):
        rewritten["destination"] = declaration["destination"] | {"mode": mode}
    return rewritten


def _with_keep_rows(script: str) -> str:
    """Strings and comments stay as they are, unless they cannot be told from code with certainty."""
    # A view from a connection may be in MySQL's dialect, which quotes differently.
    not_code = [] if _REMOTE_VIEW.search(script) else _strings_and_comments(script)

    def extended(header: re.Match[str]) -> str:
        if any(header.start() in span for span in not_code):
            return header[0]
        return header[0] + (" KEEP ROWS" if script[header.end()].isspace() else " KEEP ROWS ")

    return _KEYED_TABLE.sub(extended, script)


def _strings_and_comments(script: str) -> list[range]:
    """Return the spans that are not code, or none at all if a quote or a comment is never closed."""
    spans: list[range] = []
    while match := _NOT_CODE.search(script, spans[-1].stop if spans else 0):
        end = _end_of_comment(script, match.start()) if match[0] == "/*" else match.end()
        if match["unclosed"] or end is None:
            return []
        spans.append(range(match.start(), end))
    return spans


def _end_of_comment(script: str, start: int) -> int | None:
    depth = 0
    for mark in _COMMENT_MARK.finditer(script, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return None


def _mode_that_keeps_other_runs(declaration: dict[str, Any]) -> str | None:
    destination = declaration.get("destination")
    if not destination or destination.get("mode", "overwrite") != "overwrite" or destination.get("where"):
        return None
    used = {name for stage in declaration.get("stages", []) for name in _PLACEHOLDER.findall(stage["sql"])}
    used -= set(_PLACEHOLDER.findall(destination["table"]))
    if used and destination.get("partition_by"):
        return "replace_partitions"
    runs_by_partition = declaration.get("trigger", {}).get("kind") == "change" or any(
        source.get("trigger_on_update") for source in declaration.get("sources", {}).values()
    )
    if used - {"fn.today()"} and destination.get("key") and (runs_by_partition or "mode" not in destination):
        return "merge"
    return None
