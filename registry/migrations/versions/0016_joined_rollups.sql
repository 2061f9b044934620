-- The running totals of each group that a rollup's HAVING keeps out of its target, under a digest of the group's keys.
CREATE TABLE rowmill.hidden_groups (
    pipeline_id integer NOT NULL,
    digest uuid NOT NULL,
    state numeric[] NOT NULL,
    PRIMARY KEY (pipeline_id, digest)
);

-- An empty group_by meant the key of the existing target, as a missing one does. It now means a grand total.
UPDATE rowmill.versions SET declaration = replace(declaration::text, ',"group_by":[]', '')::json
WHERE declaration ->> 'kind' = 'aggregate' AND strpos(declaration::text, ',"group_by":[]') > 0;

-- The mark waits for its row to be quiet, and each further change moves its not_before.
ALTER TABLE rowmill.pending ADD COLUMN is_settling boolean NOT NULL DEFAULT false;
CREATE INDEX pending_settling ON rowmill.pending (pipeline_id, marked_at) WHERE is_settling;
