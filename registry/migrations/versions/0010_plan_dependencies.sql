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

-- The first release gave its tables columns of the application's types and collations, which the application then
-- could not drop. This is the built-in type that holds the same values: text for an enum or a composite type.
CREATE FUNCTION rowmill.stored_type(type_id oid, modifier integer) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    described pg_type := (SELECT t FROM pg_type t WHERE oid = type_id);
    element text;
BEGIN
    IF described.typtype = 'd' THEN
        RETURN rowmill.stored_type(described.typbasetype, described.typtypmod);
    ELSIF type_id < 16384 THEN
        RETURN format_type(type_id, modifier);
    ELSIF described.typcategory = 'A' THEN
        element := rowmill.stored_type(described.typelem, modifier);
        RETURN CASE WHEN right(element, 2) = '[]' THEN 'text' ELSE element || '[]' END;
    END IF;
    RETURN CASE WHEN described.typtype = 'b' THEN format_type(type_id, modifier) ELSE 'text' END;
END $$;

DO $$
DECLARE
    made record;
    statement text;
BEGIN
    FOR made IN
        WITH written (name, is_dataset, columns) AS (
            -- A column that any version of the declaration names. Others were added by somebody else.
            SELECT p.target, false, ARRAY(
                SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass(p.target) AND (
                    strpos(p.plan::text, to_json(attname)::text) > 0 OR EXISTS (
                        SELECT FROM rowmill.versions v
                        WHERE v.pipeline_id = p.id AND strpos(v.declaration::text, to_json(attname)::text) > 0
                    )
                )
            ) FROM rowmill.pipelines p WHERE p.plan IS NOT NULL
            UNION ALL SELECT name, false, columns FROM rowmill.outputs
            UNION ALL SELECT 'rowmill.data_' || id, true, NULL FROM rowmill.datasets
        )
        SELECT w.name, w.is_dataset,
               string_agg(concat('ALTER ', quote_ident(a.attname), ' TYPE ', stored, ' USING ', quote_ident(a.attname), '::', stored), ', ') AS clauses,
               array_agg(concat('COMMENT ON COLUMN ', w.name, '.', quote_ident(a.attname), ' IS ', quote_literal(concat(
                   format_type(a.atttypid, a.atttypmod), CASE WHEN a.attcollation >= 16384 THEN ' COLLATE ' || a.attcollation::regcollation END
               )))) AS comments
        FROM written w JOIN pg_attribute a ON a.attrelid = to_regclass(w.name) AND a.attnum > 0 AND NOT a.attisdropped,
             rowmill.stored_type(a.atttypid, a.atttypmod) AS stored
        WHERE (w.is_dataset OR rowmill.is_created(a.attrelid) AND a.attname = ANY(w.columns))
          AND (stored <> format_type(a.atttypid, a.atttypmod) OR a.attcollation >= 16384)
          -- PostgreSQL does not alter a column that a view uses. `rowmill doctor` names such columns.
          AND NOT EXISTS (
              SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = a.attrelid
                AND refobjsubid = a.attnum AND classid = 'pg_rewrite'::regclass
          )
        GROUP BY 1, 2
    LOOP
        BEGIN
            EXECUTE 'DROP POLICY IF EXISTS rowmill_source ON ' || made.name;
            EXECUTE 'ALTER TABLE ' || made.name || ' ' || made.clauses;
            FOREACH statement IN ARRAY CASE WHEN made.is_dataset THEN made.comments ELSE '{}' END LOOP
                EXECUTE statement;
            END LOOP;
            -- Their plans still name the old types, so no worker may use them.
            UPDATE rowmill.pipelines SET hold_reason = 'the upgrade has changed column types, and its plan must follow'
            WHERE plan IS NOT NULL AND started_at IS NOT NULL AND made.name = ANY(target || inputs);
        EXCEPTION WHEN feature_not_supported OR syntax_error_or_access_rule_violation THEN
            -- Somebody's trigger, constraint or policy needs the old type.
            NULL;
        END;
    END LOOP;
END $$;

DROP FUNCTION rowmill.stored_type;
