-- name: merge_marks
-- The one rule by which a new mark merges into the mark that its grain already has. It ends every INSERT below.
-- If a requested backfill and a reconciliation both mark a grain, the mark belongs to the requested backfill, whose
-- force is higher.
-- A mark that waits for its row to settle is put off by each further change, and no retry brings it forward.
ON CONFLICT (grain, pipeline_id) DO UPDATE SET
    marked_at = CASE WHEN p.live = excluded.live THEN least(p.marked_at, excluded.marked_at)
                     WHEN p.live THEN p.marked_at ELSE excluded.marked_at END,
    not_before = CASE WHEN NOT ({stays_settling}) THEN least(p.not_before, excluded.not_before)
                      WHEN excluded.is_settling THEN excluded.not_before ELSE p.not_before END,
    is_settling = {stays_settling},
    live = p.live OR excluded.live,
    backfill_id = CASE WHEN excluded.force > p.force THEN coalesce(excluded.backfill_id, p.backfill_id)
                       ELSE coalesce(p.backfill_id, excluded.backfill_id) END,
    force = greatest(p.force, excluded.force),
    attempts = least(p.attempts, excluded.attempts),
    crashes = greatest(p.crashes, excluded.crashes),
    answered = p.answered AND excluded.answered,
    batch_id = NULL;

-- name: stays_settling
-- A backfill or an operator's request does not wait for a row, which may never be quiet.
(p.is_settling OR excluded.is_settling) AND coalesce(p.backfill_id, excluded.backfill_id) IS NULL
AND greatest(p.force, excluded.force) = 'none';

-- name: mark_changed
-- For a scan. It reads `touched (grain, first, logged_at, answered)`. A row's quiet time counts from the scan, because
-- a change is logged before its transaction commits.
INSERT INTO rowmill.pending AS p (pipeline_id, grain, marked_at, answered, not_before, is_settling)
SELECT %(id)s, grain, greatest(logged_at, %(due_since)s::timestamptz), answered,
       clock_timestamp() + %(settle)s::interval, %(settle)s::interval > '0'
FROM touched WHERE grain IS NOT NULL ORDER BY first
{merge_marks};

-- name: mark_backfill_page
-- For a page of a backfill. It reads `chosen (grain)`.
INSERT INTO rowmill.pending AS p (pipeline_id, grain, live, backfill_id, force)
SELECT %(id)s, grain, false, %(backfill_id)s, %(force)s::rowmill.force FROM chosen
{merge_marks};

-- name: mark_groups_at_once
-- For the groups that a scan marks without waiting for their conditions. It reads `at_once (grain, answered)`.
INSERT INTO rowmill.pending AS p (pipeline_id, grain, answered)
SELECT %(id)s, grain, bool_and(answered) FROM at_once GROUP BY grain
{merge_marks};

-- name: mark_due_groups
-- For the groups whose conditions hold. It reads `due (grain, due_at, force, is_stale, backfill_id)`.
INSERT INTO rowmill.pending AS p (pipeline_id, grain, marked_at, live, backfill_id, force)
SELECT %(id)s, grain, due_at, backfill_id IS NULL OR is_stale IS TRUE, backfill_id,
       CASE WHEN is_stale THEN 'answers' ELSE force END
FROM due
{merge_marks};

-- name: mark_requeued
-- For dead letters. It reads `requeued (pipeline_id, grain, stage)`. The mark bypasses the input hash but not the
-- stored answers, so a failed write is retried without a call.
INSERT INTO rowmill.pending AS p (pipeline_id, grain, force, answered)
SELECT pipeline_id, grain, 'inputs', stage = 'write' FROM requeued
{merge_marks};

-- name: mark_redone
-- For the rows of a student that has drifted. It reads `redone (grain)`.
INSERT INTO rowmill.pending AS p (pipeline_id, grain, force) SELECT %(id)s, grain, 'inputs' FROM redone
{merge_marks};

-- name: mark_released
-- For the claims of a lease that has ended. It reads `released`, which has the columns of `claims`.
INSERT INTO rowmill.pending AS p (pipeline_id, grain, marked_at, not_before, live, backfill_id, force, attempts, crashes)
SELECT pipeline_id, grain, marked_at, {returned_not_before}, live, backfill_id, force, attempts, crashes + %(crashes)s
FROM released c
{merge_marks};

-- name: returned_not_before
-- The claim `c` returns to its place in the queue, but not below the floor, which may have risen meanwhile.
greatest(c.not_before, (SELECT not_before FROM rowmill.floors WHERE pipeline_id = c.pipeline_id));

-- name: mark_claimed
INSERT INTO rowmill.pending AS p (pipeline_id, grain, live, backfill_id)
SELECT pipeline_id, grain, live, backfill_id FROM rowmill.claims WHERE pipeline_id = %(id)s
{merge_marks};

-- name: mark_urgent
INSERT INTO rowmill.pending AS p (pipeline_id, grain, force, not_before)
VALUES (%(id)s, %(grain)s, 'answers', coalesce((SELECT not_before FROM rowmill.floors WHERE pipeline_id = %(id)s), 'epoch'))
{merge_marks};

-- name: mark_one
INSERT INTO rowmill.pending AS p (pipeline_id, grain) VALUES (%(id)s, %(grain)s)
{merge_marks};

-- name: mark_written_since
INSERT INTO rowmill.pending AS p (pipeline_id, grain)
SELECT %(id)s, {grain} FROM {target} t
WHERE t._written_at >= %(since)s
  AND NOT EXISTS (SELECT FROM rowmill.groups WHERE pipeline_id = %(id)s AND grain = {grain} AND dirty)
{merge_marks};

-- name: mark_repeated_keys
-- When one of two rows with the same key is deleted, the other may equal what the cursor last saw. Then nothing reaches
-- the log, and the dead letter would stay for ever.
INSERT INTO rowmill.pending AS p (pipeline_id, grain, force)
SELECT pipeline_id, grain, 'inputs' FROM rowmill.dead_letters d
WHERE pipeline_id = %(id)s AND state = 'dead' AND error = %(error)s
  AND NOT EXISTS (SELECT FROM rowmill.groups WHERE pipeline_id = %(id)s AND grain = d.grain AND dirty)
{merge_marks};

-- name: hand_back
-- A grain is parked only on a batch that cannot end before this transaction commits, or nothing would wake the grain.
-- If its batch has just ended, the grain probably has its answer already.
WITH waits AS MATERIALIZED (
    SELECT * FROM json_to_recordset(%(rows)s::json)
        AS w (grain text, seconds float8, attempts smallint, answered boolean, batch_id bigint)
), open_batches AS MATERIALIZED (
    SELECT id FROM rowmill.batches WHERE id = ANY(ARRAY(SELECT DISTINCT batch_id FROM waits)) FOR KEY SHARE SKIP LOCKED
)
INSERT INTO rowmill.pending AS p
    (pipeline_id, grain, marked_at, not_before, live, backfill_id, force, attempts, crashes, answered, batch_id)
SELECT c.pipeline_id, c.grain, c.marked_at,
       CASE WHEN b.id IS NOT NULL THEN 'infinity' WHEN w.seconds > 0 THEN now() + make_interval(secs => w.seconds)
            ELSE {returned_not_before} END,
       c.live, c.backfill_id, c.force, c.attempts + w.attempts, c.crashes,
       w.answered OR (w.batch_id IS NOT NULL AND b.id IS NULL), b.id
FROM waits w LEFT JOIN open_batches b ON b.id = w.batch_id,
     LATERAL (SELECT * FROM rowmill.claims WHERE pipeline_id = %(id)s AND grain = w.grain OFFSET 0) c
{merge_marks};

-- name: wake
-- The time for which a grain was parked does not count as lag. A mark that forces a new answer keeps its time, which
-- shows that the batch's answer is newer than the mark.
UPDATE rowmill.pending SET batch_id = NULL, answered = %(answered)s, not_before = now() + make_interval(secs => %(seconds)s),
    marked_at = CASE WHEN live AND force <> 'answers' THEN now() ELSE marked_at END
WHERE batch_id = %(batch_id)s;

-- name: take_marks
-- Deletes and returns the marks that are about to become claims.
DELETE FROM rowmill.pending WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rowmill.pending e
    WHERE e.pipeline_id = %(id)s AND e.queue = %(queue)s AND e.crashes BETWEEN %(least)s AND %(most)s
      AND {from_floor} AND {among} AND {is_claimable}
    ORDER BY e.not_before {direction} LIMIT %(rows)s
    FOR UPDATE SKIP LOCKED
))
RETURNING *;

-- name: take_settled
DELETE FROM rowmill.pending WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rowmill.pending WHERE pipeline_id = %(id)s AND queue = 'live' AND not_before <= now()
    ORDER BY not_before LIMIT %(rows)s FOR UPDATE SKIP LOCKED
))
RETURNING grain;

-- name: move_settling
UPDATE rowmill.pending SET not_before = not_before + make_interval(secs => %(seconds)s) WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rowmill.pending WHERE pipeline_id = %(id)s AND is_settling FOR UPDATE SKIP LOCKED
));

-- name: count_settling
SELECT count(*), min(marked_at) FROM (
    SELECT marked_at FROM rowmill.pending WHERE pipeline_id = %(id)s AND is_settling AND not_before > now()
    ORDER BY marked_at LIMIT %(most)s
) marks;

-- name: drop_backfill_marks
-- For a backfill that is being cancelled.
DELETE FROM rowmill.pending WHERE backfill_id = %(backfill_id)s AND NOT live RETURNING 1;

-- name: detach_live_marks
-- For a backfill that is being cancelled. A mark that a change has made too stays, but is no longer forced.
UPDATE rowmill.pending SET backfill_id = NULL, force = 'none' WHERE backfill_id = %(backfill_id)s AND live RETURNING 1;

-- name: drop_marks_of_ended_backfills
DELETE FROM rowmill.pending WHERE ctid = ANY(ARRAY(
    SELECT e.ctid FROM rowmill.backfills b JOIN rowmill.pending e ON e.backfill_id = b.id
    WHERE b.state IN ('cancelled', 'failed') AND NOT e.live AND (%(id)s::integer IS NULL OR b.pipeline_id = %(id)s)
    FOR UPDATE OF e SKIP LOCKED
))
RETURNING backfill_id;

-- name: purge
DELETE FROM rowmill.pending WHERE pipeline_id = %(id)s;

-- name: count_live
SELECT count(*) FROM (SELECT FROM rowmill.pending WHERE pipeline_id = %(id)s AND queue = 'live' LIMIT %(most)s) marks;

-- name: is_claimable
-- Whether the mark `e` may go into a chunk now. A backfill that is done may still have marks, for groups that became
-- ready later.
e.not_before <= now()
AND (e.live OR e.backfill_id = ANY(ARRAY(
    SELECT id FROM rowmill.backfills WHERE pipeline_id = {pipeline_id} AND state IN ('running', 'done')
)))
AND NOT EXISTS (SELECT FROM rowmill.claims c WHERE c.pipeline_id = e.pipeline_id AND c.grain = e.grain OFFSET 0);

-- name: waiting_pipelines
-- A part of WITH RECURSIVE that lists the pipelines that have marks, and then a NULL, with one index probe for each.
waiting AS (
    SELECT min(pipeline_id) AS id FROM rowmill.pending
    UNION ALL
    SELECT (SELECT min(pipeline_id) FROM rowmill.pending WHERE pipeline_id > waiting.id) FROM waiting WHERE id IS NOT NULL
);
