-- name: taken_changes
-- A part of WITH that deletes the oldest changes from the log. A change that commits late is simply taken later.
-- The changes that one transaction made have the same `edit`.
taken AS (
    DELETE FROM rowmill.changes
    WHERE pipeline_id = %(id)s AND {from_floor} AND id <= (
        SELECT max(id) FROM (
            SELECT id FROM rowmill.changes WHERE pipeline_id = %(id)s AND {from_floor} AND id <= %(through)s
            ORDER BY id LIMIT %(rows)s
        ) page
    )
    RETURNING id, via, before, after, logged_at, xmin::text AS edit
);

-- name: from_floor
-- A caller for which the order of the changes does not matter may replace this, to start at the log's floor.
true;

-- name: log_polled
-- Logs what a cursor's poll has found. It reads `polled (before, after)`.
INSERT INTO rowmill.changes (pipeline_id, before, after) SELECT %(id)s, before, after FROM polled;

-- name: log_unknown
INSERT INTO rowmill.changes (pipeline_id) VALUES (%(id)s);

-- name: via_target
-- The value of `via` for a row of the target that somebody else has changed or deleted.
-2;

-- name: log_heads
-- A part of WITH RECURSIVE that finds each pipeline's oldest change, with one index probe for each pipeline.
heads AS (
    (SELECT pipeline_id, id FROM rowmill.changes ORDER BY pipeline_id, id LIMIT 1)
    UNION ALL
    SELECT next.* FROM heads, LATERAL (
        SELECT pipeline_id, id FROM rowmill.changes WHERE pipeline_id > heads.pipeline_id
        ORDER BY pipeline_id, id LIMIT 1
    ) next
);

-- name: last_change_id
-- No committed change has a higher id than this.
coalesce(pg_sequence_last_value('rowmill.changes_id_seq'), 0);

-- name: purge
DELETE FROM rowmill.changes WHERE pipeline_id = %(id)s;

-- name: drop_own_changes
-- Exported for write-back. It deletes what the transaction has logged for the source's rows `_with_result`, which it has
-- held locked since the change `_last_change`.
DELETE FROM rowmill.changes
WHERE pipeline_id = {id} AND id > _last_change AND CASE WHEN via = 0 THEN {logged_grain} = ANY(_with_result) END;

-- name: drop_repeats
DELETE FROM rowmill.changes WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM (
        SELECT ctid, row_number() OVER (PARTITION BY via, before, after ORDER BY id) AS n
        FROM rowmill.changes WHERE pipeline_id = %(id)s
    ) numbered WHERE n > 1
));

-- name: rename_labels
UPDATE rowmill.changes SET {image} = {relabelled_image} WHERE pipeline_id = %(id)s AND {among} AND {has_renamed_label};

-- name: relabelled_image
-- An image in which the label in the column `name` is replaced according to `renames`.
jsonb_set({image}, ARRAY[%(name)s::text], %(renames)s::jsonb -> ({image} ->> %(name)s::text));

-- name: has_renamed_label
%(renames)s::jsonb ? ({image} ->> %(name)s::text);
