-- name: take
WITH taken AS ({take_marks}), claimed AS (
    INSERT INTO rowmill.claims
    SELECT pipeline_id, grain, %(lease_id)s, marked_at, not_before, live, backfill_id, force, attempts, crashes FROM taken
)
SELECT grain, live, backfill_id, force, attempts, crashes, answered FROM taken;

-- name: end
DELETE FROM rowmill.claims
WHERE pipeline_id = %(id)s AND grain = ANY(ARRAY(SELECT json_array_elements_text(%(grains)s::json)));

-- name: release
WITH released AS (
    DELETE FROM rowmill.claims
    WHERE pipeline_id = ANY(%(pipeline_ids)s::integer[]) AND lease_id = ANY(%(lease_ids)s::bigint[])
    RETURNING *
)
{mark_released};

-- name: purge
DELETE FROM rowmill.claims WHERE pipeline_id = %(id)s;
