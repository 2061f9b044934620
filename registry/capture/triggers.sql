-- name: body
-- The planner keeps its first plan, however large later statements are. A full join cannot become a nested loop.
BEGIN
    IF TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN
        INSERT INTO {log} (pipeline_id, via, after) SELECT {id}, {via}, a.image FROM ({after}) a;
    ELSIF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
        INSERT INTO {log} (pipeline_id, via, before, after) SELECT {id}, {via}, b.image, a.image
        FROM (SELECT b.image, pg_catalog.row_number() OVER () AS n FROM ({before}) b) b
        FULL JOIN (SELECT a.image, pg_catalog.row_number() OVER () AS n FROM ({after}) a) a
            ON a.n OPERATOR(pg_catalog.=) b.n;
    ELSIF TG_OP OPERATOR(pg_catalog.=) 'DELETE' THEN
        INSERT INTO {log} (pipeline_id, via, before) SELECT {id}, {via_of_a_delete}, b.image FROM ({before}) b;
    ELSE
        INSERT INTO {log} (pipeline_id, via) VALUES ({id}, {via});
    END IF;
    RETURN NULL;
END;

-- name: moving
-- PostgreSQL shows a row that an UPDATE moves to another partition as a delete and an insert. This tells them apart.
BEGIN
    PERFORM pg_catalog.set_config('rowmill.updating_{id}', TG_WHEN, true);
    RETURN NULL;
END;

-- name: via_of_a_delete
CASE WHEN pg_catalog.current_setting('rowmill.updating_{id}', true) OPERATOR(pg_catalog.=) 'BEFORE' THEN -1 ELSE 0 END;

-- name: images
-- A column that has been renamed or dropped resolves to the outer NULL, so the application's write still succeeds.
-- Naming the table's OID makes a migration discard the session's cached plan.
SELECT found.image FROM (SELECT {nulls}) absent,
    LATERAL (SELECT {image} AS image FROM {rows} WHERE {is_whole}) found
WHERE '{table_id}'::pg_catalog.regclass IS NOT NULL;

-- name: table
SELECT c.oid::bigint,
       c.relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) AS needs_row_triggers
FROM pg_class c WHERE c.oid = %(table)s::regclass;

-- name: installed_triggers
-- The copies that partitions inherit are listed under their parent, so one that is switched off stands out.
SELECT DISTINCT (CASE WHEN t.tgparentid = 0 THEN t.tgrelid ELSE %(table_id)s::oid END)::bigint, t.tgname::text, t.tgenabled::text
FROM pg_trigger t WHERE t.tgfoid = ANY(%(functions)s::oid[]);
