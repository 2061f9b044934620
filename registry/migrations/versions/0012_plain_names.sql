-- Only tests read this table.
DROP TABLE rowmill.firings;

ALTER TABLE rowmill.yardsticks RENAME TO token_stats;
ALTER TABLE rowmill.token_stats RENAME CONSTRAINT yardsticks_pkey TO token_stats_pkey;

ALTER TABLE rowmill.questions RENAME TO requests_in_flight;
ALTER TABLE rowmill.requests_in_flight RENAME CONSTRAINT questions_pkey TO requests_in_flight_pkey;
ALTER INDEX rowmill.questions_by_lease RENAME TO requests_in_flight_by_lease;

-- A backfill meets a group once for each of its members, and marks it only the first time.
ALTER TABLE rowmill.groups RENAME walked_by TO marked_by_backfill;

ALTER INDEX rowmill.pending_by_turn RENAME TO pending_in_claim_order;
ALTER INDEX rowmill.groups_by_turn RENAME TO groups_by_due_time;
