-- name: is_loading
-- Without a storage digest, a reconciliation is about to start.
SELECT storage_digest IS NULL OR EXISTS (
    SELECT FROM rowmill.backfills WHERE pipeline_id = p.id AND kind IN ('first_load', 'reconcile') AND finished_at IS NULL
) FROM rowmill.pipelines p WHERE id = %(id)s;

-- name: without_new_vectors
-- Counts all rows, and then those that lack the new model's vectors: open dead letters, rows on their way, and the rest.
WITH lacking AS (
    SELECT (SELECT state FROM rowmill.dead_letters WHERE pipeline_id = %(id)s AND grain = t.grain) AS dead_letter,
           EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = %(id)s AND grain = t.grain)
           OR EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = %(id)s AND grain = t.grain) AS is_queued
    FROM (SELECT DISTINCT {grain} AS grain FROM {target} t WHERE t._next_embedding IS NULL AND t._generation IS NOT NULL) t
)
SELECT (SELECT count(*) FROM {target} WHERE position = 1),
       count(*) FILTER (WHERE dead_letter <> 'discarded' AND NOT is_queued),
       count(*) FILTER (WHERE is_queued),
       count(*) FILTER (WHERE dead_letter IS NULL AND NOT is_queued)
FROM lacking;
