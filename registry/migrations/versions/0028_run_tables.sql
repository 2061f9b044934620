-- The tables that a SQL pipeline's run builds, with those that depend on them. Empty for a run of all tables.
ALTER TABLE rowmill.runs ADD COLUMN tables text[] NOT NULL DEFAULT '{}';
