-- name: body
BEGIN
    {guard}
    IF TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN
        {log_insert};
    ELSIF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
        {log_update};
    ELSIF TG_OP OPERATOR(pg_catalog.=) 'DELETE' THEN
        {log_delete};
    ELSE
        INSERT INTO {log} (pipeline_id, via) VALUES ({id}, {via});
    END IF;
    {if_nothing_was_logged}
    RETURN NULL;
END;

-- name: log_once
-- The flag ends with the transaction. A rollback to a savepoint undoes the flag together with the entry.
BEGIN
    IF pg_catalog.current_setting({flag}, true) OPERATOR(pg_catalog.=) 'on' THEN RETURN NULL; END IF;
    {guard}
    INSERT INTO {log} (pipeline_id, via) VALUES ({id}, {via});
    PERFORM pg_catalog.set_config({flag}, 'on', true);
    RETURN NULL;
END;

-- name: only_if_rows_changed
IF TG_OP OPERATOR(pg_catalog.=) 'DELETE' THEN
    IF NOT EXISTS (SELECT FROM old_rows) THEN RETURN NULL; END IF;
ELSIF TG_OP OPERATOR(pg_catalog.<>) 'TRUNCATE' THEN
    IF NOT EXISTS (SELECT FROM new_rows) THEN RETURN NULL; END IF;
END IF;;

-- name: log_insert
INSERT INTO {log} (pipeline_id, via, after) SELECT {id}, {via}, a.image FROM ({after}) a;

-- name: log_update
-- The session keeps this statement's first plan, however large later updates are. The join is FULL because a full join
-- cannot be planned as a nested loop.
INSERT INTO {log} (pipeline_id, via, before, after) SELECT {id}, {via}, b.image, a.image
FROM (SELECT b.image, pg_catalog.row_number() OVER () AS n FROM ({before}) b) b
FULL JOIN (SELECT a.image, pg_catalog.row_number() OVER () AS n FROM ({after}) a) a ON a.n OPERATOR(pg_catalog.=) b.n;

-- name: log_delete
INSERT INTO {log} (pipeline_id, via, before) SELECT {id}, {via_of_a_delete}, b.image FROM ({before}) b;

-- name: only_on_a_replica
-- ENABLE TRIGGER USER makes the row trigger fire as well as the statement triggers, and history would then count each
-- write twice. Of the two final semicolons, the second ends the named statement.
IF pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.<>) 'replica' THEN RETURN NULL; END IF;;

-- name: only_on_the_origin
IF pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.=) 'replica'
    AND TG_OP OPERATOR(pg_catalog.<>) 'TRUNCATE' THEN RETURN NULL; END IF;;

-- name: log_renamed_columns
-- Finds the columns by number. A row that is inserted and deleted while a column has another name would otherwise be
-- lost to history.
IF NOT FOUND THEN
    DECLARE
        renamed pg_catalog.text := (
            SELECT pg_catalog.string_agg(pg_catalog.format('%I AS %I', a.attname, logged.name), ', ')
            FROM (VALUES {columns}) AS logged (number, name)
            JOIN pg_catalog.pg_attribute a ON a.attnum OPERATOR(pg_catalog.=) logged.number AND NOT a.attisdropped
            WHERE a.attrelid OPERATOR(pg_catalog.=) '{table_id}'::pg_catalog.oid AND (
                a.attrelid OPERATOR(pg_catalog.=) TG_RELID
                OR a.attrelid OPERATOR(pg_catalog.=) pg_catalog.pg_partition_root(TG_RELID)::pg_catalog.oid
            )
            HAVING pg_catalog.count(*) OPERATOR(pg_catalog.=) {count}
                AND pg_catalog.bool_or(a.attname::pg_catalog.text OPERATOR(pg_catalog.<>) logged.name)
        );
    BEGIN
        IF renamed IS NOT NULL THEN
            EXECUTE pg_catalog.format(CASE
                WHEN TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN {log_insert}
                WHEN TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN {log_update}
                ELSE {log_delete}
            END, renamed) USING OLD, NEW;
        END IF;
    END;
END IF;;

-- name: moving
-- PostgreSQL reports a row that an UPDATE moves to another partition as a delete and an insert. This setting tells such
-- a move from a real delete.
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
