-- name: rank
-- It is a hash of the grain, so it has nothing to do with the order of the table, and a second draw is the same.
hashtextextended(grain COLLATE "C", %(seed)s);

-- name: draw
WITH candidates AS MATERIALIZED ({grains})
SELECT grain, (SELECT count(*) FROM candidates), {rank} AS place FROM candidates ORDER BY place LIMIT %(most)s;

-- name: outside
SELECT grain FROM json_array_elements_text(%(grains)s::json) AS grain WHERE {rank} > %(limit)s;

-- name: fill
INSERT INTO rowmill.pool_rows (distillation_id, position, grain, request_hash, copies)
SELECT %(id)s, n - 1, grain, request_hash, copies
FROM ROWS FROM (json_to_recordset(%(rows)s::json) AS (grain text, request_hash uuid, copies integer))
    WITH ORDINALITY AS w (grain, request_hash, copies, n);

-- name: clear
DELETE FROM rowmill.pool_rows WHERE distillation_id = %(id)s;

-- name: exists
SELECT EXISTS (SELECT FROM rowmill.pool_rows WHERE distillation_id = %(id)s);

-- name: rows
SELECT grain, encode(uuid_send(request_hash), 'hex'), copies, is_asked FROM rowmill.pool_rows
WHERE distillation_id = %(id)s ORDER BY position;

-- name: ask
WITH asked AS (
    UPDATE rowmill.pool_rows SET is_asked = true
    WHERE distillation_id = %(distillation_id)s AND position = ANY(ARRAY(SELECT json_array_elements_text(%(positions)s::json)::integer))
    RETURNING grain
), chosen AS (SELECT grain FROM asked WHERE grain IS NOT NULL)
{mark_backfill_page};

-- name: is_being_asked
-- This is one statement, so that a grain that moves between pending and claims is seen in one of them.
SELECT EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = %(backfill_id)s)
    OR EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = %(id)s AND backfill_id = %(backfill_id)s);

-- name: store_predictions
INSERT INTO rowmill.pool_rows AS r (distillation_id, position, copies, predicted)
SELECT %(id)s, position, 0, predicted FROM json_to_recordset(%(rows)s::json) AS w (position integer, predicted text[])
-- Every position exists. Unlike an UPDATE with a join, this finds each by its index, whatever the statistics say.
ON CONFLICT (distillation_id, position) DO UPDATE SET predicted = excluded.predicted WHERE r.grain IS NOT NULL;

-- name: predictions
SELECT hash, predicted FROM json_array_elements_text(%(hashes)s::json) AS hash,
    LATERAL (SELECT distillation_id, predicted FROM rowmill.pool_rows WHERE request_hash = hash::uuid OFFSET 0) r
WHERE distillation_id = %(id)s AND predicted IS NOT NULL;

-- name: erase
UPDATE rowmill.pool_rows SET grain = NULL, request_hash = NULL, predicted = NULL
WHERE distillation_id IN (SELECT id FROM rowmill.distillations WHERE pipeline_id = %(id)s) AND {is_gone};

-- name: is_absent
grain IN (SELECT grain FROM rowmill.pool_rows WHERE grain IS NOT NULL EXCEPT SELECT grain COLLATE "C" FROM ({present}) s);
