-- name: progress
-- Of the rows that a backfill has marked, it owes those that are queued or claimed, and the groups that are not ready.
SELECT b.*, now() AS now,
       (SELECT count(*) FROM rowmill.pending WHERE backfill_id = b.id)
           + (SELECT count(*) FROM rowmill.claims WHERE pipeline_id = b.pipeline_id AND backfill_id = b.id)
           + (SELECT count(*) FROM rowmill.groups WHERE backfill_id = b.id) AS owed,
       (SELECT count(*) FROM rowmill.dead_letters
        WHERE pipeline_id = b.pipeline_id AND state = 'dead' AND backfill_id = b.id) AS dead_letters,
       (SELECT count(*) FROM rowmill.batches WHERE backfill_id = b.id AND state <> 'filling') AS batches_out
FROM rowmill.backfills b
WHERE b.pipeline_id = ANY(%(ids)s::integer[]) AND (b.finished_at IS NULL OR %(finished_too)s) AND (b.id >= %(before)s::bigint) IS NOT TRUE
ORDER BY b.id DESC LIMIT %(limit)s;

-- name: current
SELECT * FROM rowmill.backfills WHERE pipeline_id = %(id)s AND finished_at IS NULL AND kind::text = ANY(%(kinds)s)
    AND (id <> %(run)s::bigint) IS NOT TRUE
ORDER BY state <> %(preferred)s, kind LIMIT 1 FOR NO KEY UPDATE;

-- name: overlaps_a_reconciliation
SELECT EXISTS (
    SELECT FROM rowmill.backfills
    WHERE pipeline_id = %(id)s AND kind IN ('reconcile', 'lookup_edit') AND (finished_at < %(since)s) IS NOT TRUE
);
