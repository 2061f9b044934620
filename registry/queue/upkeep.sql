-- name: request
INSERT INTO rowmill.upkeep AS u
SELECT id, clock_timestamp(), %(is_awaited)s FROM rowmill.pipelines WHERE id = %(id)s FOR KEY SHARE
ON CONFLICT (pipeline_id) DO UPDATE SET due_at = excluded.due_at, is_awaited = u.is_awaited OR excluded.is_awaited, obstacle = NULL;

-- name: end
DELETE FROM rowmill.upkeep WHERE pipeline_id = %(id)s;

-- name: due_at
SELECT due_at FROM rowmill.upkeep WHERE pipeline_id = %(id)s;

-- name: postpone
UPDATE rowmill.upkeep SET due_at = now() + make_interval(secs => %(seconds)s), obstacle = %(obstacle)s,
    is_awaited = is_awaited AND %(is_awaited)s
WHERE pipeline_id = %(id)s AND due_at = %(was_due_at)s;

-- name: finish
DELETE FROM rowmill.upkeep WHERE pipeline_id = %(id)s AND due_at = %(was_due_at)s;
