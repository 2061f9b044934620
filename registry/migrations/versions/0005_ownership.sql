-- The tables of this database from which a SQL pipeline or a job has written rows into a table. By quoted name.
CREATE TABLE rowmill.lineage (
    name text PRIMARY KEY,
    sources text[] NOT NULL
);

-- The marks are on the table itself, so they follow a rename and a restore, and do not pass to another table of the
-- same name. A target has a comment on a system column. A table of a SQL pipeline or a job has a constraint, which is
-- NOT VALID on one that was adopted.
CREATE FUNCTION rowmill.is_created(regclass) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = $1 AND attname = '_generation'
          AND starts_with(col_description(attrelid, attnum), 'Rowmill created this table.')
    ) OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1 AND conname = 'rowmill_output' AND convalidated)
$$;

-- The first release left no mark on a target. It created the system columns in the same transaction as the table,
-- and the table either still belongs to the fleet or came from a transaction that deployed a pipeline.
DO $$
DECLARE
    target regclass;
BEGIN
    FOR target IN
        SELECT c.oid FROM pg_class c
        JOIN pg_attribute made ON made.attrelid = c.oid AND made.attname = 'ctid'
        JOIN pg_attribute stamp ON stamp.attrelid = c.oid AND stamp.attname = '_written_at' AND stamp.xmin = made.xmin
        JOIN pg_attribute mark ON mark.attrelid = c.oid AND mark.attname = '_generation'
        WHERE c.relkind = 'r' AND c.relpersistence <> 't' AND pg_has_role(c.relowner, 'USAGE')
          AND (
            c.relowner = (SELECT nspowner FROM pg_namespace WHERE nspname = 'rowmill')
            AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f')
            OR made.xmin IN (SELECT xmin FROM rowmill.audit WHERE action = 'deploy')
          )
    LOOP
        EXECUTE 'COMMENT ON COLUMN ' || target || '._generation IS ''Rowmill created this table.''';
    END LOOP;
END $$;

-- The owner of a table that Rowmill created can add triggers, defaults and constraints to it, whose functions would
-- run with the fleet's rights. This names one such function, or gives NULL.
CREATE FUNCTION rowmill.untrusted_function(target regclass) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    untrusted regprocedure;
BEGIN
    IF pg_has_role((SELECT relowner FROM pg_class WHERE oid = target), current_user, 'MEMBER') THEN
        RETURN NULL;
    END IF;
    SELECT f.oid INTO untrusted FROM pg_depend part
    JOIN pg_depend used ON (used.classid, used.objid) = (part.classid, part.objid)
    JOIN pg_proc f ON f.oid = CASE used.refclassid
        WHEN 'pg_proc'::regclass THEN used.refobjid
        WHEN 'pg_operator'::regclass THEN (SELECT oprcode::oid FROM pg_operator WHERE oid = used.refobjid)
    END
    WHERE part.refclassid = 'pg_class'::regclass AND part.refobjid = target AND part.deptype IN ('a', 'i')
      AND part.classid <> 'pg_policy'::regclass
      AND NOT f.prosecdef AND NOT pg_has_role(f.proowner, current_user, 'MEMBER');
    RETURN CASE WHEN FOUND AND rowmill.is_created(target) THEN untrusted::text END;
END $$;
