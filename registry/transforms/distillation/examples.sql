-- name: add
INSERT INTO rowmill.examples (distillation_id, grain, request_hash, is_drawn, predicted, confidence)
SELECT %(id)s, * FROM json_to_recordset(%(rows)s::json)
    AS w (grain text, request_hash uuid, is_drawn boolean, predicted text[], confidence float8)
ON CONFLICT DO NOTHING;

-- name: newest_id
SELECT coalesce(max(id), 0) FROM rowmill.examples WHERE distillation_id = %(id)s;

-- name: every
SELECT id, grain, encode(uuid_send(request_hash), 'hex'), is_drawn, confidence FROM rowmill.examples
WHERE distillation_id = %(id)s ORDER BY id;

-- name: answer
SELECT answer FROM rowmill.answers WHERE request_hash = e.request_hash OFFSET 0;

-- name: count_answered
SELECT count(*) FROM (
    SELECT FROM rowmill.examples e, LATERAL ({answer}) a
    WHERE distillation_id = %(id)s AND id > %(after)s AND (is_drawn OR NOT %(only_drawn)s) LIMIT %(most)s
) answered;

-- name: audits
SELECT noted_at, confidence, predicted, answer FROM rowmill.examples e, LATERAL ({answer}) a
WHERE distillation_id = %(id)s AND id > %(after)s AND predicted IS NOT NULL ORDER BY id DESC LIMIT %(most)s;

-- name: is_awaited
-- Whether the example `e` may still get its answer. A batch ends within a day, so an older one has failed for good.
e.noted_at > now() - interval '2 days' AND NOT EXISTS ({answer});

-- name: oldest_awaited_audit
SELECT min(noted_at) FROM rowmill.examples e
WHERE distillation_id = %(id)s AND id > %(after)s AND predicted IS NOT NULL
  AND noted_at >= (SELECT min(noted_at) FROM rowmill.unaudited_rows WHERE distillation_id = %(id)s AND NOT is_doubted)
  AND {is_awaited};

-- name: awaited_seconds
-- Only the newest examples can be under way.
SELECT extract(epoch FROM now() - max(noted_at))::float8
FROM (SELECT * FROM rowmill.examples WHERE distillation_id = %(id)s ORDER BY id DESC LIMIT 2000) e
WHERE {is_awaited};

-- name: prune
DELETE FROM rowmill.examples WHERE distillation_id = %(id)s AND is_drawn = %(is_drawn)s AND id <= (
    SELECT id FROM rowmill.examples WHERE distillation_id = %(id)s AND is_drawn = %(is_drawn)s ORDER BY id DESC OFFSET %(kept)s LIMIT 1
);

-- name: note_unaudited
INSERT INTO rowmill.unaudited_rows (distillation_id, backfill_id, grains)
VALUES (%(id)s, %(backfill_id)s, ARRAY(SELECT json_array_elements_text(%(grains)s::json)));

-- name: note_audited
DELETE FROM rowmill.unaudited_rows WHERE distillation_id = %(id)s AND noted_at < %(before)s AND NOT is_doubted;

-- name: doubt_unaudited
WITH doubted AS (
    UPDATE rowmill.unaudited_rows SET is_doubted = true WHERE distillation_id = %(id)s AND NOT is_doubted RETURNING grains
)
SELECT count(DISTINCT grain) FROM doubted, unnest(grains) AS grain;

-- name: doubted_backfills
SELECT DISTINCT backfill_id FROM rowmill.unaudited_rows
WHERE distillation_id = %(id)s AND is_doubted AND backfill_id IS NOT NULL ORDER BY backfill_id DESC;

-- name: take_doubted
DELETE FROM rowmill.unaudited_rows
WHERE distillation_id = %(distillation_id)s AND is_doubted AND backfill_id IS NOT DISTINCT FROM %(written_by)s::bigint
RETURNING grains;

-- name: redo_live
WITH taken AS ({take_doubted}), redone AS (SELECT DISTINCT unnest(grains) AS grain FROM taken)
{mark_redone};

-- name: redo_backfilled
WITH taken AS ({take_doubted}), chosen AS (SELECT DISTINCT unnest(grains) AS grain FROM taken)
{mark_backfill_page};

-- name: of_pipeline
distillation_id IN (SELECT id FROM rowmill.distillations WHERE pipeline_id = %(id)s);

-- name: absent
(SELECT grain FROM rowmill.examples WHERE {of_pipeline} UNION SELECT unnest(grains) FROM rowmill.unaudited_rows WHERE {of_pipeline})
EXCEPT SELECT grain COLLATE "C" FROM ({present}) s;

-- name: remove
WITH gone AS MATERIALIZED ({gone}), removed AS (
    DELETE FROM rowmill.examples WHERE {of_pipeline} AND grain IN (SELECT grain COLLATE "C" FROM gone) RETURNING 1
), shortened AS (
    UPDATE rowmill.unaudited_rows SET grains = ARRAY(SELECT grain FROM unnest(grains) AS grain WHERE grain NOT IN (TABLE gone))
    WHERE {of_pipeline} AND EXISTS (SELECT FROM unnest(grains) AS grain WHERE grain IN (TABLE gone))
)
SELECT count(*) FROM removed;
