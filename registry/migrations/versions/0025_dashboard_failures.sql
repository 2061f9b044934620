-- NULL unless a refresh has failed since `refreshed_at`.
ALTER TABLE rowmill.dashboards ADD COLUMN failure text;
