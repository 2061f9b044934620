-- name: note_promotion
UPDATE rowmill.installation SET promoted_after = pg_last_xact_replay_timestamp()
WHERE pg_last_xact_replay_timestamp() IS NOT NULL AND promoted_after IS DISTINCT FROM pg_last_xact_replay_timestamp();

-- name: skip_ids
SELECT setval(sequence, nextval(sequence) + %(count)s)
FROM unnest(%(tables)s::text[]) AS name, pg_get_serial_sequence('rowmill.' || name, 'id') AS sequence;

-- name: awaits_workers
SELECT EXISTS (
    SELECT FROM rowmill.processes
    WHERE role = 'worker' AND pg_last_xact_replay_timestamp() BETWEEN seen_at AND expires_at AND expires_at > seen_at
);
