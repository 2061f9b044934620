-- name: by_grain
-- A row that somebody has deleted from the target is a difference, even while it waits to be written again.
WITH taken AS (SELECT * FROM rowmill.changes WHERE pipeline_id = %(id)s AND via <> {via_target}), unfinished AS (
    SELECT {logged_grain} AS grain FROM ({changes}) changed, LATERAL (VALUES (before), (after)) AS side (image)
    UNION SELECT grain FROM rowmill.pending WHERE pipeline_id = %(id)s
    UNION SELECT grain FROM rowmill.claims WHERE pipeline_id = %(id)s
    UNION SELECT grain FROM rowmill.groups WHERE pipeline_id = %(id)s AND dirty
    UNION SELECT grain FROM rowmill.dead_letters WHERE pipeline_id = %(id)s
), compared AS (
    SELECT coalesce(f.grain, t._grain) AS grain,
           CASE WHEN t._grain IS NULL THEN 'missing' WHEN f.grain IS NULL THEN 'extra' ELSE 'different' END AS kind
    FROM ({fresh}) f FULL JOIN (SELECT {target_grain} AS _grain, t.* FROM {target} t) t ON t._grain = f.grain
    WHERE CASE WHEN f.grain IS NULL THEN t._generation IS NOT NULL ELSE t._generation IS NULL OR {differs} END
)
SELECT kind, grain FROM compared FULL JOIN (SELECT grain, true AS is_unfinished FROM unfinished) e USING (grain)
WHERE is_unfinished IS NULL
  AND NOT (kind = 'missing' AND EXISTS (SELECT FROM rowmill.skipped k WHERE k.pipeline_id = %(id)s AND k.grain = compared.grain));
