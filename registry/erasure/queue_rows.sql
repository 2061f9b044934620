-- name: gone
SELECT unnest(%(grains)s::text[]) COLLATE "C"
UNION SELECT grain FROM rowmill.groups WHERE pipeline_id = %(id)s
EXCEPT SELECT grain FROM ({present}) present;

-- name: chosen
pipeline_id = %(id)s AND grain = ANY(%(grains)s::text[]);

-- name: delete
DELETE FROM rowmill.{table} WHERE {chosen};

-- name: blank_letters
UPDATE rowmill.dead_letters SET error = %(text)s, raw_answer = NULL, result_hash = NULL
WHERE {chosen} AND state <> 'discarded' AND error <> %(text)s;

-- name: forget_model_values
UPDATE rowmill.corrections SET model_value = NULL WHERE {chosen} AND model_value IS NOT NULL;

-- name: count_corrections
SELECT count(*) FROM rowmill.corrections WHERE {chosen};

-- name: blank_trial_rows
-- A trial of mixed rows does not say what each of its rows has read, so all of them are blanked.
UPDATE rowmill.trial_rows SET texts = '[]', outputs = NULL, not_before = NULL, error = 'its inputs have been erased'
WHERE trial_id IN (SELECT id FROM rowmill.trials WHERE pipeline_id = %(id)s)
  AND (%(is_mixed_in)s OR grain = ANY(%(grains)s::text[])) AND texts::text <> '[]';

-- name: is_claimed
SELECT EXISTS (SELECT FROM rowmill.claims WHERE {chosen});

-- name: is_being_tried
SELECT EXISTS (SELECT FROM rowmill.leases WHERE kind = 'trial' AND pipeline_id = %(id)s AND holder IS NOT NULL);

-- name: delete_changes
-- The source is checked at the same snapshot, so that the change of a row that has come back is not lost.
DELETE FROM rowmill.changes
WHERE pipeline_id = %(id)s AND num_nonnulls(before, after) > 0
  AND CASE WHEN via <= %(last_via)s
           THEN (before IS NULL OR {before} = %(grain)s) AND (after IS NULL OR {after} = %(grain)s) END
  AND NOT EXISTS (SELECT FROM (SELECT %(grain)s::text AS grain) c, {source} s WHERE {in_source});

-- name: delete_seen
DELETE FROM rowmill.seen WHERE pipeline_id = %(id)s AND row_key = %(grain)s;

-- name: has_unnamed_requests
SELECT EXISTS (SELECT FROM rowmill.batched WHERE pipeline = %(name)s AND grain IS NULL AND NOT is_erased);

-- name: is_old_letter
pipeline_id = %(id)s AND failed_at < now() - %(age)s AND state <> 'discarded';

-- name: has_any_to_expire
SELECT EXISTS (SELECT FROM rowmill.corrections WHERE pipeline_id = %(id)s)
    OR EXISTS (SELECT FROM rowmill.dead_letters WHERE {is_old_letter});

-- name: expire
WITH gone AS MATERIALIZED (
    SELECT grain FROM rowmill.corrections WHERE pipeline_id = %(id)s
    UNION SELECT grain FROM rowmill.dead_letters WHERE {is_old_letter}
    EXCEPT SELECT grain FROM ({present}) present
), blanked AS (
    UPDATE rowmill.dead_letters SET error = %(text)s, raw_answer = NULL, result_hash = NULL
    WHERE {is_old_letter} AND error <> %(text)s AND grain IN (TABLE gone)
), noted AS (
    UPDATE rowmill.corrections SET source_deleted_at = now()
    WHERE pipeline_id = %(id)s AND source_deleted_at IS NULL AND grain IN (TABLE gone)
)
DELETE FROM rowmill.corrections WHERE pipeline_id = %(id)s AND source_deleted_at < now() - %(age)s AND grain IN (TABLE gone);
