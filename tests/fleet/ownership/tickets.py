"""A source that the application's owner has, and pipelines of every kind over it."""

ENRICH = {"type": "sql", "model": None, "prompt": None, "outputs": [{"column": "loud", "expression": "upper(body)"}]}


class Tickets:
    """Ann has tickets 1 and 2, and Bob has ticket 3. In SQL, `@name` is a name of this test's own."""

    def __init__(self, app, *, key="bigint", protected=False):
        self.app, self._flow = app, app.site.flow()
        self.source = self.fill("@tickets")
        app.as_admin(f"""
            CREATE TABLE {self.source} (id {key} PRIMARY KEY, tenant text, body text);
            INSERT INTO {self.source} VALUES ('1', '{app.ann}', 'a'), ('2', '{app.ann}', 'b'), ('3', '{app.bob}', 'c');
            ALTER TABLE {self.source} OWNER TO {app.owner};
        """)
        if protected:
            self.protect()

    def fill(self, text):
        return self._flow.fill(text)

    def sql(self, statement, role=None, **options):
        return self.app.sql(self.fill(statement), role, **options)

    def protect(self):
        self.sql("ALTER TABLE @tickets ENABLE ROW LEVEL SECURITY")
        self.sql("CREATE POLICY own ON @tickets USING (tenant = current_user)")

    def grant_to_readers(self, *tables):
        self.sql(f"GRANT SELECT ON @tickets, {', '.join(tables)} TO {self.app.ann}, {self.app.bob}")

    def seen(self, table, role=None, column="id"):
        return [value for (value,) in self.sql(f"SELECT {column} FROM {table} ORDER BY 1", role)]

    def pipe(self, target, source="@tickets", **members):
        return self.app.site.pipe(columns=None, source=self.fill(source), target=self.fill(target), **members)

    def enrichment(self, target, source="@tickets", expression="upper(body)", **members):
        transform = ENRICH | {"outputs": [{"column": "loud", "expression": self.fill(expression)}]}
        return self.pipe(target, source, transform=transform, **members)

    def rollup(self, target, source="@tickets", by="tenant", **members):
        pipe = self.pipe(target, source, kind="aggregate", group_by=[by], **members)
        pipe.declaration["measures"] = [{"name": "n", "function": "count"}]
        del pipe.declaration["transform"]
        return pipe

    def flow(self, name, **members):
        return self._flow.beside(name, **members)

    def copying_job(self, name, table, *between):
        steps = [{"name": "rows", "type": "read", "table": "@tickets"}, *between]
        return self.flow(
            name, steps=[*steps, {"name": "keep", "type": "upsert", "input": "rows", "table": table, "key": "id"}]
        )
