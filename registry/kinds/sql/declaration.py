"""The declaration of a SQL pipeline: its fields, and the checks that need its compiled graph."""

from registry.errors import Invalid, Problem
from registry.kinds.sql import graphs
from registry.kinds.sql.fields import SqlFields


class SqlPipeline(SqlFields):
    def missing_fields(self) -> list[Problem]:
        """The problems that keep the pipeline from running, as far as they can be found without a database."""
        try:
            graph = graphs.outline(self)
        except Invalid as invalid:
            return invalid.problems
        if self.stages and not self.destination:
            return [Problem(("destination",), "is required to deploy or run it; a preview needs none")]
        if not graph.writes:
            return [Problem((), "defines no table; give it sql, files, or stages and a destination")]
        return []
