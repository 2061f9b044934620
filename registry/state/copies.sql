-- name: subscriptions
SELECT quote_ident(s.subname), s.subenabled FROM pg_subscription_rel r JOIN pg_subscription s ON s.oid = r.srsubid
WHERE r.srrelid = 'rowmill.pipelines'::regclass;

-- name: count_loaded
SELECT count(*) FROM pg_class c JOIN pg_index i ON i.indrelid = c.oid AND i.indisprimary
WHERE c.relnamespace = 'rowmill'::regnamespace AND c.relname = ANY(%(tables)s::name[]);

-- name: hold_pipelines
UPDATE rowmill.pipelines SET is_restored = true;

-- name: separate
-- The heartbeats and trials are the original's, and a cursor's transaction id means nothing in another cluster.
UPDATE rowmill.installation SET id = rowmill.installation_id();
UPDATE rowmill.batches SET is_restored = true, environment = NULL;
UPDATE rowmill.cursors SET candidate = NULL, candidate_at = NULL, candidate_xid = NULL;
DELETE FROM rowmill.trials;
DELETE FROM rowmill.processes;
DELETE FROM rowmill.home;
INSERT INTO rowmill.home (table_oid) VALUES ('rowmill.home'::regclass);

-- name: audit
INSERT INTO rowmill.audit (actor, action, details)
VALUES ('rowmill', 'hold restored copy', jsonb_build_object('pipelines', %(pipelines)s::integer));

-- name: sequences
-- Those of the identity columns in Rowmill's own tables and in targets.
SELECT d.objid::regclass::text, t.oid::regclass::text, quote_ident(a.attname)
FROM pg_class t
JOIN pg_attribute a ON a.attrelid = t.oid AND a.attidentity <> '' AND NOT a.attisdropped
JOIN pg_depend d ON (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, t.oid, a.attnum)
    AND d.classid = 'pg_class'::regclass AND d.deptype = 'i'
WHERE (t.relnamespace = 'rowmill'::regnamespace
       OR format('%%I.%%I', (SELECT nspname FROM pg_namespace WHERE oid = t.relnamespace), t.relname) IN (
           SELECT format('%%I.%%I', VARIADIC parse_ident(target)) FROM rowmill.pipelines WHERE target IS NOT NULL
       ))
  AND has_table_privilege(d.objid, 'UPDATE') AND has_table_privilege(d.objid, 'SELECT')
  AND has_table_privilege(t.oid, 'SELECT') AND NOT row_security_active(t.oid);

-- name: advance_sequence
SELECT setval(%(sequence)s::regclass, highest) FROM ({highest}) found (highest)
WHERE highest > coalesce(pg_sequence_last_value(%(sequence)s::regclass), 0);

-- name: match_datasets
-- A subscriber has the relations rowmill.data_<id> of the moment of its dump, and the datasets of the present.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('DROP %s %s', CASE relkind WHEN 'v' THEN 'VIEW' ELSE 'TABLE' END, oid::regclass) FROM pg_class
        WHERE relnamespace = 'rowmill'::regnamespace AND relkind IN ('r', 'v') AND relname ~ '^data_\d+$'
          AND relname NOT IN (SELECT 'data_' || id FROM rowmill.datasets)
        UNION ALL
        SELECT view_definition FROM rowmill.datasets
        WHERE view_definition IS NOT NULL AND to_regclass('rowmill.data_' || id) IS NULL
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- name: is_copy_of_first_release
-- The first migration wrote the installation and the version in one transaction, and no audit entry. A restore writes
-- each table in a transaction of its own, or all of them in one. A template's copy is younger than its tables.
-- A copy on which a fleet has run since is in use, and is upgraded in place: some heartbeat is then younger than the
-- copy. Ages are taken modulo 2^32, because age() turns negative after 2^31 transactions.
WITH origin AS (
    SELECT i.xmin <> v.xmin OR EXISTS (SELECT FROM rowmill.audit a WHERE a.xmin = i.xmin) AS was_restored,
           d.oid > i.tableoid AS was_cloned, age(d.xmin) & 4294967295 AS database_age
    FROM rowmill.installation i, rowmill.alembic_version v, pg_database d WHERE d.datname = current_database()
), ages AS (
    -- A restore adds the primary keys last.
    SELECT (SELECT min(age(xmin) & 4294967295) FROM pg_constraint
            WHERE conrelid IN ('rowmill.processes'::regclass, 'rowmill.audit'::regclass) AND contype = 'p') AS restore_age,
           coalesce((SELECT min(age(xmin) & 4294967295) FROM rowmill.processes),
                    (SELECT min(age(xmin) & 4294967295) FROM rowmill.audit)) AS use_age
)
SELECT (was_restored AND use_age >= restore_age) OR (was_cloned AND use_age >= database_age)
    OR EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = 'rowmill.pipelines'::regclass)
FROM origin, ages;
