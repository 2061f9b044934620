-- name: inspect
SELECT ARRAY(
    SELECT c.relname::text FROM pg_class c
    WHERE c.relnamespace = 'rowmill'::regnamespace AND c.relname = ANY(%(tables)s::name[])
      AND pg_stat_get_dead_tuples(c.oid) > %(least)s + pg_stat_get_live_tuples(c.oid) / 2
), EXISTS (SELECT FROM rowmill.floors);

-- name: oldest_snapshot
-- The oldest transaction id that a session of this database or a standby still needs. A vacuum's own does not count.
SELECT needed::text FROM (
    SELECT backend_xmin FROM pg_stat_activity
    WHERE (datname = current_database() OR datname IS NULL) AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
    UNION ALL SELECT xmin FROM pg_replication_slots
) AS snapshots (needed)
WHERE needed IS NOT NULL ORDER BY age(needed) DESC LIMIT 1;
