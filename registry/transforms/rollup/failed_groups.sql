-- name: has_foreign_key
SELECT EXISTS (SELECT FROM pg_constraint WHERE conrelid = %(target)s::regclass AND contype = 'f');

-- name: new_groups
SELECT {grain}, {bytes}, to_jsonb(f)::text FROM (
    SELECT {columns}, state FROM ({fresh}) f WHERE tid IS NULL AND is_shown
) f WHERE {may_fail};

-- name: changed_frozen_groups
SELECT {grain} FROM ({fresh}) f JOIN ({all_held}) t ON t.tid = f.tid AND t.table_id = f.table_id
WHERE t.held[2] <> {checksum};
