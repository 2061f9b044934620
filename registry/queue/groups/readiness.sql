-- name: scan
-- Any change to a member is activity. A new row that the filter excludes is not activity, unless it is the signal.
-- Activity is timed from the scan, since a row that was written long ago may have been committed only now.
WITH {taken_changes}{set_aside}, sides AS MATERIALIZED (
    SELECT logged_at, {row_before} AS row_before, {row_after} AS row_after,
           {grain_before} AS grain_before, {grain_after} AS grain_after,
           before IS NULL AND after IS NULL AS is_truncate, before, after
    FROM ({changes}) changed
), effects AS (
    SELECT grain_before AS grain, true AS may_be_empty, NULL::timestamptz AS signalled_at FROM sides
    UNION ALL
    SELECT grain_after, false, CASE WHEN signals THEN logged_at END
    FROM sides, LATERAL (
        SELECT {signals_after} AND NOT (grain_before IS NOT DISTINCT FROM grain_after AND {signals_before}) AS signals
    ) signal
    WHERE signals OR before IS NOT NULL OR {is_member}
), touched AS MATERIALIZED (
    SELECT grain, bool_or(may_be_empty) AS may_be_empty, min(signalled_at) AS signalled_at
    FROM effects WHERE grain IS NOT NULL GROUP BY grain
), emptied AS MATERIALIZED (
    SELECT grain FROM touched WHERE may_be_empty AND NOT EXISTS (SELECT FROM {source} s WHERE {in_group} AND {eligible})
), noted AS (
    INSERT INTO rowmill.groups AS g (pipeline_id, grain, dirty, last_activity_at, ready_at, idle_at, stale_at, lost_member_at)
    SELECT %(id)s, grain, grain NOT IN (SELECT grain FROM emptied), statement_timestamp(), signalled_at,
           statement_timestamp() + %(idle)s::interval, statement_timestamp() + %(staleness)s::interval,
           CASE WHEN grain IN (SELECT grain_before FROM sides WHERE grain_before IS DISTINCT FROM grain_after)
                THEN statement_timestamp() END
    FROM touched ORDER BY grain
    ON CONFLICT (pipeline_id, grain) DO UPDATE SET
        dirty = excluded.dirty, last_activity_at = excluded.last_activity_at, idle_at = excluded.idle_at,
        ready_at = CASE WHEN excluded.dirty THEN least(g.ready_at, excluded.ready_at) END,
        stale_at = coalesce(g.stale_at, excluded.stale_at), backfill_id = NULL,
        lost_member_at = coalesce(excluded.lost_member_at, g.lost_member_at)
), removed AS (
    -- Somebody deleted the group's row from the target. A group that is already scheduled is not evaluated early.
    SELECT grain FROM (
        SELECT {grain_in_target} AS grain FROM taken, LATERAL (VALUES (before), (after)) AS side (image) WHERE via = {via_target}
    ) deleted
    WHERE grain IS NOT NULL AND NOT EXISTS (
        SELECT FROM rowmill.groups WHERE pipeline_id = %(id)s AND grain = deleted.grain AND dirty AND due_at IS NOT NULL OFFSET 0
    )
), at_once AS (
    -- An emptied group's result is removed at once, whatever the conditions say.
    SELECT grain, false AS answered FROM emptied UNION ALL SELECT grain, true FROM removed
), marked AS ({mark_groups_at_once})
SELECT (SELECT count(*) FROM taken) >= %(rows)s,
       EXISTS (SELECT FROM sides WHERE is_truncate OR num_nulls(row_before, row_after) > num_nulls(before, after));

-- name: release
-- Marks the groups that are due. Idleness is judged only up to the oldest unscanned change, which may belong to them. A
-- group at its ceiling is not due before tomorrow, so this statement does not read it.
WITH due AS MATERIALIZED (
    SELECT ctid, grain, due_at, force, stale_at <= now() AND last_evaluated_at IS NOT NULL AS is_stale, backfill_id
    FROM rowmill.groups
    WHERE pipeline_id = %(id)s AND due_at <= least(
        now(), (SELECT logged_at FROM rowmill.changes WHERE pipeline_id = %(id)s ORDER BY id LIMIT 1)
    )
    ORDER BY due_at LIMIT %(rows)s FOR UPDATE SKIP LOCKED
), released AS (
    UPDATE rowmill.groups SET dirty = false, ready_at = NULL, force = 'none', backfill_id = NULL,
        stale_at = CASE WHEN backfill_id IS NOT NULL AND stale_at > now() THEN stale_at END
    WHERE pipeline_id = %(id)s AND grain = ANY(ARRAY(SELECT grain FROM due))
)
{mark_due_groups};

-- name: served
-- A result that is found unchanged is not an evaluation. It does not count toward the ceiling or reset staleness.
INSERT INTO rowmill.groups AS g (pipeline_id, grain, last_evaluated_at, stale_at, evaluated_on, evaluations, capped_until)
SELECT %(id)s, grain, moment, moment + %(staleness)s::interval, current_date, evaluated::integer,
       CASE WHEN evaluated::integer >= %(ceiling)s::integer THEN current_date + 1 END
FROM json_to_recordset(%(rows)s::json) AS w (grain text, evaluated boolean, has_result boolean),
     LATERAL (SELECT CASE WHEN has_result THEN now() END AS moment) result
ORDER BY grain COLLATE "C"
ON CONFLICT (pipeline_id, grain) DO UPDATE SET
    (last_evaluated_at, stale_at, evaluated_on, evaluations, capped_until) = (
        SELECT moment, coalesce(moment + %(staleness)s::interval, CASE WHEN g.dirty THEN g.stale_at END), current_date, count,
               CASE WHEN count >= %(ceiling)s::integer THEN current_date + 1 END
        FROM (SELECT
            CASE WHEN excluded.evaluations > 0 THEN now() ELSE coalesce(g.last_evaluated_at, excluded.last_evaluated_at) END,
            CASE WHEN g.evaluated_on = current_date THEN g.evaluations ELSE 0 END + excluded.evaluations
        ) merged (moment, count)
    );

-- name: defer
-- A group that a backfill marked stays with that backfill and its share of the budget, unless a change marks it too.
INSERT INTO rowmill.groups AS g (pipeline_id, grain, dirty, last_activity_at, ready_at, idle_at, stale_at, force, backfill_id)
SELECT %(id)s, grain, true, quiet_since, CASE WHEN is_ready THEN now() END, quiet_since + %(idle)s::interval,
       open_since + %(staleness)s::interval, force, backfill_id
FROM json_to_recordset(%(rows)s::json) AS w (
    grain text, is_ready boolean, quiet_since timestamptz, open_since timestamptz, force rowmill.force, backfill_id bigint
)
ORDER BY grain COLLATE "C"
ON CONFLICT (pipeline_id, grain) DO UPDATE SET
    dirty = true, last_activity_at = greatest(g.last_activity_at, excluded.last_activity_at),
    ready_at = least(g.ready_at, excluded.ready_at), idle_at = greatest(g.idle_at, excluded.idle_at),
    stale_at = coalesce(g.stale_at, excluded.stale_at), force = greatest(g.force, excluded.force),
    backfill_id = CASE WHEN NOT g.dirty OR g.backfill_id IS NOT NULL THEN excluded.backfill_id END;

-- name: forget
-- Deletes emptied groups, unless a member has arrived since the group was marked.
DELETE FROM rowmill.groups g
WHERE pipeline_id = %(id)s AND grain = ANY(ARRAY(SELECT json_array_elements_text(%(grains)s::json)))
  AND (NOT dirty OR last_activity_at <= (SELECT marked_at FROM rowmill.claims WHERE pipeline_id = %(id)s AND grain = g.grain));

-- name: reschedule
UPDATE rowmill.groups SET
    idle_at = last_activity_at + %(idle)s::interval,
    stale_at = coalesce(last_evaluated_at, CASE WHEN dirty THEN last_activity_at END) + %(staleness)s::interval,
    capped_until = CASE WHEN evaluations >= %(ceiling)s::integer THEN evaluated_on + 1 END
WHERE pipeline_id = %(id)s;

-- name: reset_conditions
INSERT INTO rowmill.groups (pipeline_id, grain) VALUES (%(id)s, %(grain)s)
ON CONFLICT (pipeline_id, grain) DO UPDATE SET dirty = false, ready_at = NULL, stale_at = NULL, backfill_id = NULL;

-- name: note_backfilled_groups
-- Lets a backfill mark each group once, however many pages hold its members. It reads `page_groups (grain)`, and
-- returns the groups that this backfill has not marked before.
INSERT INTO rowmill.groups AS g (pipeline_id, grain, marked_by_backfill)
SELECT %(id)s, grain, %(backfill_id)s::bigint FROM page_groups ORDER BY grain
ON CONFLICT (pipeline_id, grain) DO UPDATE SET marked_by_backfill = excluded.marked_by_backfill
WHERE g.marked_by_backfill IS DISTINCT FROM excluded.marked_by_backfill
RETURNING grain;

-- name: forget_backfilled_groups
-- Lets a first load that starts again mark each group again. It reads `restarted (id, kind)`.
UPDATE rowmill.groups SET marked_by_backfill = NULL
WHERE pipeline_id = %(id)s AND marked_by_backfill = (SELECT id FROM restarted WHERE kind = 'first_load');

-- name: drop_deferred_groups
-- For a backfill that is being cancelled: the groups that it marked before they were ready are no longer due.
UPDATE rowmill.groups SET dirty = false, ready_at = NULL, force = 'none', backfill_id = NULL,
    stale_at = CASE WHEN last_evaluated_at IS NOT NULL THEN stale_at END
WHERE backfill_id = %(backfill_id)s RETURNING 1;

-- name: purge
DELETE FROM rowmill.groups WHERE pipeline_id = %(id)s;
