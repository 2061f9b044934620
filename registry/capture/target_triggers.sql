-- name: body
BEGIN
    IF TG_OP OPERATOR(pg_catalog.=) 'DELETE' THEN
        INSERT INTO {log} (pipeline_id, via, before) SELECT {id}, {via_target}, b.image FROM ({before}) b;
    ELSIF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
        INSERT INTO {log} (pipeline_id, via, before, after) SELECT {id}, {via_target}, b.image, a.image
        FROM ({before}) b, ({after}) a WHERE b.guarded OPERATOR(pg_catalog.<>) a.guarded;
    ELSIF TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN
        INSERT INTO {log} (pipeline_id, via, after) SELECT {id}, {via_target}, a.image FROM ({after}) a;
    ELSE
        INSERT INTO {log} (pipeline_id, via) VALUES ({id}, {via_target});
    END IF;
    RETURN NULL;
END;

-- name: row
-- As for a source, a dropped column reads as NULL, and naming the table's OID makes a migration discard cached plans.
SELECT {image} AS image, s."guarded by rowmill" AS guarded FROM (SELECT {nulls}) absent,
    LATERAL (SELECT {keys}, ROW({guarded})::pg_catalog.text AS "guarded by rowmill" FROM (SELECT {record}.*) r) s
WHERE '{table_id}'::pg_catalog.regclass IS NOT NULL;
