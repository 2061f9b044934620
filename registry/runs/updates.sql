-- name: queued
SELECT count(*) FROM rowmill.runs WHERE pipeline_id = %(id)s AND finished_at IS NULL;

-- name: span
SELECT (SELECT logged_at FROM rowmill.changes WHERE pipeline_id = %(id)s ORDER BY id LIMIT 1),
       (SELECT logged_at FROM rowmill.changes WHERE pipeline_id = %(id)s ORDER BY id DESC LIMIT 1), clock_timestamp();

-- name: touched
-- A row that moves touches two partitions. A TRUNCATE names no partition, so its run fails visibly for lack of a value.
WITH {taken_changes}, images AS (
    SELECT via, image, min(id) AS id FROM taken, LATERAL (VALUES (before), (after)) AS side (image)
    WHERE image IS NOT NULL OR num_nulls(before, after) = 2 GROUP BY 1, 2
)
SELECT via, (SELECT coalesce(json_object_agg(key, image ->> value), '{}') FROM json_each_text(%(mappings)s::json -> via::integer))
FROM images ORDER BY id;
