-- Stored plans and workflows carry the version of their format.
-- They are edited as text, because jsonb would reorder their keys. The order of a request's keys is part of its hash.

UPDATE rowmill.pipelines SET
    plan = ('{"version":2,' || substr(plan::text, 2))::json,
    workflow = ('{"version":2,' || substr(workflow::text, 2))::json;

UPDATE rowmill.trials SET plan = ('{"version":2,' || substr(plan::text, 2))::json;
