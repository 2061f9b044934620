"""Refuses a SQL pipeline whose runs each give a part of a table, and would each delete the other parts."""

from collections.abc import Iterator, Sequence

from registry.db.names import TableName
from registry.errors import Problem
from registry.kinds.sql.fields import SqlFields
from registry.kinds.sql.nodes import Node
from registry.languages import templates


def problems(declaration: SqlFields, nodes: Sequence[Node]) -> list[Problem]:
    """Check the pipeline. Each node must come after the nodes that it reads."""
    runs_by_partition = declaration.trigger.kind == "change" or any(
        source.trigger_on_update for source in declaration.sources.values()
    )
    if declaration.scripts:
        return list(_of_statements(nodes, runs_by_partition))
    return _of_destination(declaration, runs_by_partition)


def _of_statements(nodes: Sequence[Node], runs_by_partition: bool) -> Iterator[Problem]:
    read_by_others = {name for node in nodes for name in node.needs.values()}
    # For each node, the run values that decide which rows its readers see.
    run_values: dict[str, list[str]] = {}
    for node in nodes:
        write = node.write
        values = [name for name in node.placeholders if name.startswith("run.")]
        values += [name for needed in node.needs.values() for name in run_values[needed]]
        keeps_rows = write is not None and write.mode == "merge"
        run_values[node.name] = [] if keeps_rows else list(dict.fromkeys(values))
        if write is None or keeps_rows:
            continue
        if values and (write.key or (runs_by_partition and node.name not in read_by_others)):
            yield node.select.problem(
                f"{node.name} depends on {{{{ {values[0]} }}}}, so each run would delete the rows of the other runs;"
                f" declare it with KEY ({', '.join(write.key) or 'columns'}) KEEP ROWS, or use stages and a destination"
                " to say which rows a run replaces"
            )
        elif write.key and write.table.schema == "public" and TableName(None, node.name) in node.reads:
            yield node.select.problem(
                f"{node.name} reads its own rows, and each run would delete those that it does not give again;"
                " add KEEP ROWS after its KEY"
            )


def _of_destination(declaration: SqlFields, runs_by_partition: bool) -> list[Problem]:
    destination = declaration.destination
    if destination is None or destination.mode != "overwrite" or destination.where:
        return []
    # A value in the table's name gives each run a table of its own.
    in_table_name = templates.names_in(destination.table)
    used = [name for stage in declaration.stages for name in templates.names_in(stage.sql) if name not in in_table_name]
    run_value = next((name for name in used if name.startswith("run.")), None)

    if destination.partition_by and (run_value or "fn.today()" in used):
        fix = "set mode: replace_partitions"
    elif run_value and destination.key and (runs_by_partition or "mode" not in destination.model_fields_set):
        fix = "set mode: merge, or name the run's rows under where"
    elif run_value and runs_by_partition:
        fix = f"name the run's rows, as in where: {run_value.removeprefix('run.')} = {{{{ {run_value} }}}}"
    else:
        return []
    fault = (
        f"overwrite replaces the whole table, so a run for one {{{{ {run_value or 'fn.today()'} }}}} would delete the"
        f' rows of the other runs; {fix}. To replace every row on purpose, set where: "true"'
    )
    return [Problem(("destination", "mode"), fault)]
