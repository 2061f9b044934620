-- name: blockers
-- The server processes that a statement of one of these kinds waits for:
--   * one that locks a table in a mode stronger than those of reads and writes;
--   * one that drops or alters another object, such as a type or a schema;
--   * one that waits for whole transactions, as CREATE INDEX CONCURRENTLY does;
--   * one that waits for a row of a system catalog, which an uncommitted GRANT holds.
-- Rowmill's own DDL gives up after 200 ms and is left out, or two of its transactions could end each other for ever.
-- Autovacuum has no user, and is left out too. Every role may read these columns, and may signal its own sessions.
SET LOCAL ROLE NONE; SET LOCAL jit = off; SET LOCAL statement_timeout = 5000;
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks)
SELECT DISTINCT unnest(pg_blocking_pids(l.pid))
FROM locks l JOIN pg_stat_activity a ON a.pid = l.pid
WHERE NOT l.granted AND a.usesysid IS NOT NULL AND a.datname = current_database()
  AND CASE l.locktype
      WHEN 'relation' THEN l.mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock')
          AND NOT EXISTS (SELECT FROM pg_class WHERE oid = l.relation AND relnamespace = to_regnamespace('rowmill'))
      WHEN 'transactionid' THEN EXISTS (SELECT FROM locks WHERE pid = l.pid AND locktype = 'tuple' AND relation < 16384)
      ELSE l.locktype IN ('object', 'virtualxid')
  END
  AND (
      a.usename <> session_user
      OR NOT (starts_with(a.application_name, 'rowmill') OR a.application_name = current_setting('application_name'))
      -- The application may share Rowmill's role and name. Rowmill itself never waits this long for such a lock.
      OR l.locktype = 'relation' AND l.waitstart < clock_timestamp() - interval '400 ms'
  );

-- name: cancel
SELECT pg_cancel_backend(%(pid)s);

-- name: terminate
SELECT pg_terminate_backend(%(pid)s);
