"""When a cursor's position may advance. Pipelines and the `refresh` step of jobs both follow these rules.

The newest settled value that a read sees is only a candidate, because a transaction that is still open may commit a
lower value. The candidate becomes the position once every transaction that was open at that read has ended.
"""


def is_settled(value: str, type_: str) -> str:
    """Return SQL for whether a position may move to this value of a cursor column.

    A position in time stays behind the present. A later write may share the current day or second, and one row dated in
    the future would move the position past all the rows that are still to come.
    """
    if type_ == "date":
        return f"{value} < current_date - 1"
    if type_.startswith("timestamp"):
        return f"{value} <= clock_timestamp() - interval '2 s'"
    return f"{value} IS NOT NULL"
