"""Reports the versions of datasets that may hold an erased row. They have no key, and a version never changes."""

from collections.abc import Collection
from itertools import groupby

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.erasure.report import Erased
from registry.runs import dataset_versions


def report_remaining(tx: Transaction, tables: Collection[str], report: Erased) -> None:
    """`tables` are the row's table and those that were derived from it. A version's job may have been deleted."""
    names = {TableName.parse(table) for table in tables}
    derived = [each for each in dataset_versions.every(tx) if names.intersection(map(TableName.parse, each.sources))]
    for name, group in groupby(derived, lambda each: each.name):
        versions = list(group)
        numbers = ", ".join(str(each.version) for each in versions)
        report.remains(
            versions[0].job,
            f"any of the versions {numbers} of the dataset {name} that was kept while the row existed;"
            f" `rowmill datasets delete {name}@VERSION` removes one",
        )
