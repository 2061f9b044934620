-- name: has_foreign_key
SELECT EXISTS (SELECT FROM pg_constraint WHERE conrelid = %(target)s::regclass AND contype = 'f');

-- name: new_groups
SELECT {grain}, {bytes}, to_jsonb(f)::text FROM (
    SELECT {columns}, state FROM ({fresh}) f WHERE tid IS NULL AND state[1] > 0
) f WHERE {may_fail};

-- name: changed_frozen_groups
SELECT {grain} FROM ({fresh}) f JOIN ({all_held}) t ON t.tid = f.tid AND t.table_id = f.table_id
WHERE t.held[2] <> {checksum};

-- name: forget
DELETE FROM rowmill.dead_letters WHERE pipeline_id = %(id)s AND {among} AND NOT %(errors)s::jsonb ? grain;

-- name: record
-- A dead letter that an operator discarded stays discarded.
INSERT INTO rowmill.dead_letters AS d (pipeline_id, grain, stage, error, generation, attempts)
SELECT %(id)s, key, 'write', value, %(generation)s, 1 FROM jsonb_each_text(%(errors)s::jsonb)
ON CONFLICT (pipeline_id, grain) DO UPDATE SET state = 'dead', error = excluded.error, failed_at = now()
WHERE d.state = 'requeued';
