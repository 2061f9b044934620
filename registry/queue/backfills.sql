-- name: start
INSERT INTO rowmill.backfills
    (pipeline_id, kind, phase, force, first_day, last_day, stale_only, row_limit, by_batch, max_nanodollars, spent_before)
SELECT %(id)s, %(kind)s, %(phase)s, %(force)s, %(first_day)s, %(last_day)s, %(stale_only)s, %(row_limit)s, %(by_batch)s,
       %(max_nanodollars)s, coalesce(sum(nanodollars), 0)
FROM rowmill.spend WHERE day = current_date AND pipeline = %(name)s AND backfill
RETURNING *;

-- name: has_first_or_requested
SELECT EXISTS (
    SELECT FROM rowmill.backfills WHERE pipeline_id = %(id)s AND kind IN ('first_load', 'requested') AND finished_at IS NULL
);

-- name: count_more_marks
UPDATE rowmill.backfills SET marked = marked + %(rows)s, total = total + %(rows)s WHERE id = %(id)s;

-- name: restart_reconcile
-- An unfinished first load or reconciliation starts again, even if it is paused. A second backfill beside a paused
-- first load would pay for the rows that the pause holds back.
WITH restarted AS (
    UPDATE rowmill.backfills SET phase = 'target', position = NULL, total = NULL, marked = 0
    WHERE pipeline_id = %(id)s AND kind IN ('first_load', 'reconcile') AND finished_at IS NULL RETURNING id, kind
), forgotten AS ({forget_backfilled_groups})
SELECT id FROM restarted;

-- name: reopen_lookup_edit
-- A backfill that has marked all its rows, and is waiting for them to be written, goes on with another pass.
UPDATE rowmill.backfills SET phase = 'source', total = CASE WHEN phase = 'source' THEN total END
WHERE pipeline_id = %(id)s AND kind = 'lookup_edit' AND finished_at IS NULL;

-- name: has_backfilled
SELECT EXISTS (SELECT FROM rowmill.backfills WHERE pipeline_id = %(id)s AND kind <> 'lookup_edit');

-- name: unmarked
SELECT * FROM rowmill.backfills WHERE pipeline_id = %(id)s AND finished_at IS NULL AND state = 'running' AND phase <> 'marked'
ORDER BY id;

-- name: fail
UPDATE rowmill.backfills SET state = 'failed', reason = %(reason)s, finished_at = now() WHERE id = %(id)s;

-- name: advance
UPDATE rowmill.backfills SET phase = %(phase)s, position = %(position)s, marked = marked + %(marked)s,
    total = CASE WHEN %(phase)s::rowmill.backfill_phase = 'marked' THEN marked + %(marked)s
                 ELSE coalesce(total, marked + %(estimate)s::bigint) END
WHERE id = %(id)s;

-- name: finish
-- A backfill is done when its rows are written, that is, when none of its marks or claims is left. The lock returns the
-- newest `marked`, which differs if rows have been added that this statement cannot see.
UPDATE rowmill.backfills b SET state = 'done', finished_at = now()
WHERE (id, marked) IN (
    SELECT id, marked FROM rowmill.backfills WHERE finished_at IS NULL AND state = 'running' AND phase = 'marked'
    FOR NO KEY UPDATE SKIP LOCKED
)
AND NOT EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = b.pipeline_id AND backfill_id = b.id OFFSET 0)
AND NOT EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = b.id OFFSET 0);

-- name: locked
SELECT * FROM rowmill.backfills WHERE id = %(id)s FOR NO KEY UPDATE;

-- name: set_state
UPDATE rowmill.backfills SET state = %(state)s, reason = %(reason)s WHERE id = %(id)s;

-- name: pause_at_limit
UPDATE rowmill.backfills SET state = 'paused', reason = %(reason)s
WHERE id = (SELECT id FROM rowmill.backfills WHERE id = %(id)s AND state = 'running' FOR NO KEY UPDATE SKIP LOCKED);

-- name: pause_requested
UPDATE rowmill.backfills SET state = 'paused', reason = %(reason)s
WHERE pipeline_id = %(id)s AND kind = 'requested' AND state = 'running';

-- name: set_terms
UPDATE rowmill.backfills SET by_batch = by_batch OR %(by_batch)s, max_nanodollars = coalesce(%(max_nanodollars)s, max_nanodollars)
WHERE id = %(id)s;

-- name: cancel
WITH dropped AS ({drop_backfill_marks}), undeferred AS ({drop_deferred_groups}), detached AS ({detach_live_marks})
UPDATE rowmill.backfills b SET state = 'cancelled', reason = NULL, finished_at = now(),
    marked = greatest(0, marked - (SELECT count(*) FROM (TABLE dropped UNION ALL TABLE undeferred UNION ALL TABLE detached) unserved))
WHERE id = %(backfill_id)s;

-- name: drop_returned_marks
WITH dropped AS ({drop_marks_of_ended_backfills})
UPDATE rowmill.backfills b SET marked = greatest(0, marked - unserved.count)
FROM (SELECT backfill_id, count(*) FROM dropped GROUP BY 1) unserved WHERE b.id = unserved.backfill_id;

-- name: rewind
UPDATE rowmill.backfills SET position = NULL WHERE pipeline_id = %(id)s AND finished_at IS NULL;

-- name: start_over
UPDATE rowmill.backfills SET position = NULL, marked = 0, phase = least(phase, 'source')
WHERE pipeline_id = %(id)s AND finished_at IS NULL;

-- name: note_obstacle
UPDATE rowmill.backfills SET reason = %(reason)s
WHERE id = %(id)s AND state = 'running' AND reason IS DISTINCT FROM %(reason)s;

-- name: narrow_batch_window
UPDATE rowmill.backfills b
SET batch_window = greatest(1, least(batch_window, (SELECT sum(calls) FROM rowmill.batches WHERE backfill_id = b.id) / 2))
WHERE id = %(id)s;

-- name: widen_batch_window
UPDATE rowmill.backfills SET batch_window = least(%(most)s, batch_window + 1 + %(calls)s / 4)
WHERE id = %(id)s AND batch_window IS NOT NULL;

-- name: is_unneeded
-- The first load is kept, since it tells later backfills that they are not the first. A backfill is also kept while it
-- has marks, because a mark whose backfill has gone is never claimed, and while rows may be redone on its terms.
kind <> 'first_load'
AND NOT EXISTS (SELECT FROM rowmill.groups WHERE backfill_id = old.id)
AND NOT EXISTS (SELECT FROM rowmill.unaudited_rows WHERE backfill_id = old.id)
AND NOT EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = old.id);
