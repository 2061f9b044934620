-- name: drop_repeats
DELETE FROM rowmill.changes WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM (
        SELECT ctid, row_number() OVER (PARTITION BY via, before, after ORDER BY id) AS n
        FROM rowmill.changes WHERE pipeline_id = %(id)s
    ) numbered WHERE n > 1
));
