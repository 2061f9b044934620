-- name: drop_returned_marks
WITH dropped AS (
    DELETE FROM rowmill.pending WHERE ctid = ANY(ARRAY(
        SELECT e.ctid FROM rowmill.backfills b JOIN rowmill.pending e ON e.backfill_id = b.id
        WHERE b.state IN ('cancelled', 'failed') AND NOT e.live AND (%(id)s::integer IS NULL OR b.pipeline_id = %(id)s)
        FOR UPDATE OF e SKIP LOCKED
    ))
    RETURNING backfill_id
)
UPDATE rowmill.backfills b SET marked = greatest(0, marked - unserved.count)
FROM (SELECT backfill_id, count(*) FROM dropped GROUP BY 1) unserved WHERE b.id = unserved.backfill_id;
