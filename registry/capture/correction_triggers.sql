-- name: body
-- A row that Rowmill did not write has no answer to correct. A row whose key changes is written again.
BEGIN
    INSERT INTO {view} (pipeline_id, grain, output, value, model_value, corrected_by, input_hash, latest_input_hash)
    SELECT {id}, a.grain, edited.key, edited.value, b.outputs -> edited.key,
           'sql:' || coalesce(nullif(current_setting('role'), 'none'), session_user), b.input_hash, b.input_hash
    FROM ({before}) b, ({after}) a, jsonb_each(a.outputs) AS edited
    WHERE b.is_written AND a.grain = b.grain AND edited.value <> b.outputs -> edited.key;
    RETURN NULL;
END;

-- name: row
-- As for a source, a dropped column reads as NULL, and naming the table's OID makes a migration discard cached plans.
SELECT {grain} AS grain, {outputs} AS outputs, t._input_hash AS input_hash, t._generation IS NOT NULL AS is_written
FROM (SELECT {nulls}, NULL::bytea AS _input_hash) absent, LATERAL (SELECT {columns}, _input_hash FROM (SELECT {record}.*) r) t
WHERE '{table_id}'::regclass IS NOT NULL;

-- name: start_watching
DELETE FROM rowmill.unwatched_targets WHERE pipeline_id = {id};
INSERT INTO rowmill.unwatched_targets SELECT {id}, clock_timestamp() WHERE EXISTS (SELECT FROM {target});

-- name: unwatched_until
-- NULL if the trigger has seen every update of the target's rows.
(SELECT until FROM rowmill.unwatched_targets WHERE pipeline_id = %(id)s);
