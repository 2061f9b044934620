-- What each deployed plan's meaning depends on, beside its tables. Functions and operators are watched in every schema,
-- and have '' for theirs.
CREATE TABLE rowmill.dependencies (
    pipeline_id integer NOT NULL REFERENCES rowmill.pipelines ON DELETE CASCADE,
    kind text NOT NULL CHECK (kind IN ('function', 'operator', 'type', 'collation', 'view', 'text_search')),
    schema name NOT NULL,
    name name NOT NULL,
    PRIMARY KEY (pipeline_id, kind, schema, name)
);

-- Every plan is compiled again, which finds its dependencies and checks its expressions.
UPDATE rowmill.pipelines SET contract_digest = NULL WHERE plan IS NOT NULL;
