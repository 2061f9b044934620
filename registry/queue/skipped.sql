-- name: changed
-- The grains that have an unprocessed change.
SELECT {grain} FROM rowmill.changes WHERE pipeline_id = {id}
UNION ALL SELECT grain FROM rowmill.pending WHERE pipeline_id = {id} AND live
UNION ALL SELECT grain FROM rowmill.claims WHERE pipeline_id = {id} AND live
UNION ALL SELECT grain FROM rowmill.groups WHERE pipeline_id = {id} AND dirty;

-- name: record
-- Skips every row that has no result yet, eligible or not, so that a wider filter does not bring history in.
WITH changed (grain) AS ({changed})
INSERT INTO rowmill.skipped (pipeline_id, grain, digest)
SELECT %(id)s, {grain}, {digest} FROM {source} s
WHERE NOT EXISTS (SELECT FROM {target} t WHERE {same_row} AND t._generation IS NOT NULL)
  AND NOT EXISTS (SELECT FROM changed WHERE %(keeping_changes)s AND changed.grain = {grain})
  AND {grain} IS NOT NULL
{by_group}
ON CONFLICT (pipeline_id, grain) DO UPDATE SET digest = excluded.digest;

-- name: lacks_digests
SELECT EXISTS (SELECT FROM rowmill.skipped WHERE pipeline_id = %(id)s AND digest IS NULL);

-- name: carry_over
-- If an old digest cannot be checked, the row counts as unchanged unless it has an unprocessed change.
WITH changed (grain) AS ({changed}), still_skipped AS MATERIALIZED (
    SELECT k.grain FROM (SELECT {old_grain} AS grain, {old_digest} AS digest FROM {old_source} s {by_old_group}) was
    JOIN rowmill.skipped k ON k.pipeline_id = %(id)s AND k.grain = was.grain
    LEFT JOIN (SELECT DISTINCT grain FROM changed) c ON c.grain = k.grain
    WHERE CASE WHEN %(is_comparable)s AND k.digest IS NOT NULL THEN k.digest = was.digest ELSE c.grain IS NULL END
)
INSERT INTO rowmill.skipped AS held (pipeline_id, grain, digest)
SELECT %(id)s, {grain}, {digest} FROM {source} s LEFT JOIN still_skipped k ON k.grain = {old_grain}
WHERE {grain} IS NOT NULL {if_skipped}
ON CONFLICT (pipeline_id, grain) DO UPDATE SET digest = excluded.digest WHERE held.digest IS DISTINCT FROM excluded.digest;

-- name: forget_deleted
-- A row that still exists stays skipped, even if the filter excludes it.
DELETE FROM rowmill.skipped k
WHERE pipeline_id = %(id)s AND grain = ANY(ARRAY(SELECT json_array_elements_text(%(grains)s::json)))
  AND NOT EXISTS (SELECT FROM {source} s WHERE {in_source});

-- name: forget
DELETE FROM rowmill.skipped
WHERE pipeline_id = %(id)s AND grain = ANY(ARRAY(SELECT json_array_elements_text(%(grains)s::json)));

-- name: forget_written
-- For a transform that writes without claims. It reads `written (grain)`.
DELETE FROM rowmill.skipped WHERE pipeline_id = {id} AND grain = ANY(ARRAY(SELECT grain FROM written));

-- name: purge
DELETE FROM rowmill.skipped WHERE pipeline_id = %(id)s;
