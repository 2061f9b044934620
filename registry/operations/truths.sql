-- name: sample
-- A systematic sample of rows that are sorted by label, and at random within a label. Each label then has its share of
-- the sample, give or take one row, and every row has the same chance. So plain averages need no weights.
SELECT grain, truth, total FROM (
    SELECT grain, truth, count(*) OVER () AS total, row_number() OVER (
        ORDER BY hashtextextended({stratum}, %(seed)s), hashtextextended(grain, %(seed)s), grain
    ) AS position
    FROM ({labelled}) labelled
) ranked
WHERE mod((position + abs(hashint4(%(seed)s)::bigint)) * %(rows)s, total) < %(rows)s
ORDER BY position;

-- name: corrected
-- A correction whose inputs have changed since may no longer be true.
SELECT c.grain, c.truth FROM (
    SELECT grain, jsonb_object_agg(output, value) AS truth FROM rowmill.corrections
    WHERE pipeline_id = {pipeline_id} AND inputs_changed_at IS NULL AND source_deleted_at IS NULL
      AND output IN ({outputs}) GROUP BY grain
) c
WHERE EXISTS (SELECT FROM {rows} s WHERE {is_row} AND {eligible} OFFSET 0);
