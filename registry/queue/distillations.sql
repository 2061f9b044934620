-- name: has_trainer
-- Whether a worker takes the queue `training` for the distillation `d`. The 15 s allow for a worker's restart.
(d.due_at IS NULL OR d.due_at > now() - interval '15 s' OR EXISTS (
    SELECT FROM rowmill.processes WHERE 'training' = ANY(queues) AND expires_at > now() - interval '15 s'
      AND environment = (SELECT environment FROM rowmill.pipelines WHERE id = d.pipeline_id)
));

-- name: is_attended
-- Three reviews in a row may fail, and a fourth be under way.
({has_trainer} AND d.attempts <= 4);

-- name: backfills_in_rounds
-- Exported: the backfills that must mark no page of the source yet. While a fallback answers, no round can go on.
SELECT d.backfill_id FROM rowmill.distillations d
WHERE d.in_rounds AND d.retired_at IS NULL AND {is_attended}
  AND (SELECT fallback = 0 FROM rowmill.pipelines WHERE id = d.pipeline_id);

-- name: current
SELECT id, pipeline_id, question, tolerance, revision, erasures, attempts, student_id, threshold, reason, stood_down_at, audits_after,
       (SELECT digest FROM rowmill.artifacts WHERE id = student_id) AS student_digest,
       drifted_after, tried_through, tried_rows, tried_at, is_seeded, sample_rows, student_rows, differing_rows, bound, audits,
       row_nanodollars, backfill_id, in_rounds, round_at, outside_rows, pool_limit,
       {has_trainer} AS has_trainer, {is_attended} AS is_attended
FROM rowmill.distillations d WHERE pipeline_id = ANY(%(ids)s::integer[]) AND retired_at IS NULL;

-- name: retire
UPDATE rowmill.distillations SET retired_at = now(), revision = revision + 1, backfill_id = NULL, in_rounds = false, vectors = NULL
WHERE pipeline_id = %(id)s AND retired_at IS NULL AND question IS DISTINCT FROM %(question)s;

-- name: tighten
-- Neither the student nor a backfill's answers were certified for the smaller tolerance.
UPDATE rowmill.distillations d SET student_id = NULL, learned_rows = NULL, backfill_id = NULL, in_rounds = false,
    vectors = NULL, reason = 'the tolerance has been lowered'
FROM rowmill.distillations old
WHERE old.id = d.id AND d.pipeline_id = %(id)s AND d.question = %(question)s AND d.tolerance > %(tolerance)s::float8
RETURNING old.student_id;

-- name: make_current
INSERT INTO rowmill.distillations AS d (pipeline_id, question, tolerance, due_at) VALUES (%(id)s, %(question)s, %(tolerance)s, now())
ON CONFLICT (pipeline_id, question) DO UPDATE SET
    retired_at = NULL, due_at = now(), has_news = true, attempts = 0, revision = d.revision + 1, tolerance = excluded.tolerance,
    tried_through = CASE WHEN d.tolerance = excluded.tolerance THEN d.tried_through END
WHERE d.retired_at IS NOT NULL OR d.tolerance <> excluded.tolerance;

-- name: delete_oldest
DELETE FROM rowmill.distillations WHERE id IN (
    SELECT id FROM rowmill.distillations WHERE pipeline_id = %(id)s AND retired_at IS NOT NULL ORDER BY retired_at DESC OFFSET %(kept)s
)
RETURNING student_id;

-- name: purge
DELETE FROM rowmill.distillations WHERE pipeline_id = %(id)s RETURNING student_id;

-- name: fence
SELECT FROM rowmill.distillations WHERE id = %(id)s AND revision = %(revision)s FOR NO KEY UPDATE;

-- name: note_rows
UPDATE rowmill.distillations SET has_news = true, due_at = least(due_at, now() + make_interval(secs => %(seconds)s))
WHERE id = %(id)s AND revision = %(revision)s AND erasures = %(erasures)s;

-- name: update
UPDATE rowmill.distillations SET revision = revision + %(revisions)s {assignments} WHERE id = %(id)s;

-- name: begin_review
UPDATE rowmill.distillations SET due_at = now(), has_news = false, attempts = attempts + 1, erased_rows = DEFAULT, erased_in_any = false
WHERE pipeline_id = %(id)s AND retired_at IS NULL;

-- name: end_review
UPDATE rowmill.distillations SET attempts = %(attempts)s, erased_rows = DEFAULT, erased_in_any = false,
    due_at = now() + make_interval(secs => least(%(seconds)s::float8, CASE WHEN has_news THEN %(news_seconds)s::float8 END))
WHERE id = %(id)s;

-- name: begin_rounds
UPDATE rowmill.distillations SET backfill_id = %(backfill_id)s, in_rounds = true, round_at = NULL, load_state = NULL,
    vectors = NULL, revision = revision + 1, has_news = true, due_at = least(due_at, now())
WHERE pipeline_id = %(id)s AND retired_at IS NULL AND backfill_id IS DISTINCT FROM %(backfill_id)s;

-- name: load_state
SELECT load_state FROM rowmill.distillations WHERE id = %(id)s;

-- name: vectors
SELECT vectors FROM rowmill.distillations WHERE id = %(id)s;

-- name: grain_hash
hashtextextended(grain COLLATE "C", 0);

-- name: note_learned
UPDATE rowmill.distillations SET learned_rows = ARRAY(SELECT {grain_hash} FROM json_array_elements_text(%(grains)s::json) AS grain)
WHERE id = %(id)s;

-- name: void_work
UPDATE rowmill.distillations SET revision = revision + 1 WHERE pipeline_id = %(id)s;

-- name: drop_vectors
UPDATE rowmill.distillations SET vectors = NULL WHERE pipeline_id = %(id)s;

-- name: hashes_of_grains
ARRAY(SELECT {grain_hash} FROM unnest(%(grains)s::text[]) AS grain);

-- name: note_erasure
-- Without an attempt no review is under way, and the next one cannot read the row.
UPDATE rowmill.distillations SET erasures = erasures + 1, erased_in_any = erased_in_any OR %(any)s,
    erased_rows = CASE WHEN attempts > 0 AND retired_at IS NULL THEN erased_rows || {hashes_of_grains} ELSE erased_rows END
WHERE pipeline_id = %(id)s;

-- name: erased_among
SELECT grain FROM json_array_elements_text(%(grains)s::json) AS grain
WHERE {grain_hash} IN (SELECT unnest(erased_rows) FROM rowmill.distillations WHERE id = %(id)s);

-- name: erased_in_any
SELECT erased_in_any FROM rowmill.distillations WHERE id = %(id)s;

-- name: drop_students
UPDATE rowmill.distillations d SET student_id = NULL, learned_rows = NULL, tried_through = NULL, revision = d.revision + 1,
    reason = 'the last student had learned from a row that is deleted', has_news = true, due_at = least(d.due_at, now())
FROM rowmill.distillations old
WHERE old.id = d.id AND d.pipeline_id = %(id)s AND d.student_id IS NOT NULL AND {condition}
RETURNING old.student_id;

-- name: has_seen_grains
(%(any)s OR d.learned_rows && {hashes_of_grains});

-- name: has_seen_absent
(SELECT created_at FROM rowmill.artifacts WHERE id = d.student_id) < %(before)s
AND (%(any)s OR EXISTS (SELECT unnest(d.learned_rows) EXCEPT SELECT {grain_hash} FROM ({present}) s));
