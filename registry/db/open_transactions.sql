-- name: moment
clock_timestamp(), pg_snapshot_xmax(pg_current_snapshot())::text;

-- name: have_ended
-- A transaction that has yet to write has no id, and shows only in pg_stat_activity, to a role with pg_read_all_stats.
pg_snapshot_xmin(pg_current_snapshot()) >= candidate_xid AND NOT EXISTS (
    SELECT FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'
      AND xact_start < candidate_at AND pid <> pg_backend_pid()
);
