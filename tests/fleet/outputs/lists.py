"""A pipeline with a list that is kept as rows, and the check that its child table is right."""

ITEM = [{"column": "echo"}, {"column": "severity", "type": "integer"}, {"column": "topic", "values": list("abcdef")}]


def with_list(pipe, item=ITEM, **fields):
    """Each item's `echo` is its row's text, so a child row shows which answer it belongs to."""
    pipe.child = f"{pipe.name}_items"
    return pipe.edit(transform={"outputs": [{"column": "echo"}, {"table": pipe.child, "outputs": item, **fields}]})


def child_rows(pipe, key="id"):
    return pipe.sql(f"SELECT {key}, position, echo, severity, topic FROM {pipe.child} ORDER BY 1, 2")


def assert_children_exact(pipe, key="id"):
    lists = pipe.sql(f"SELECT id, echo, {pipe.child} FROM {{target}} ORDER BY 1")
    assert child_rows(pipe, key) == [
        (id_, position, echo, item["severity"], item["topic"])
        for id_, echo, items in lists
        for position, item in enumerate(items, 1)
    ]


def items(text, count):
    """Makes the simulator answer this text with so many items."""
    return [{"echo": text, "severity": n, "topic": "a"} for n in range(count)]
