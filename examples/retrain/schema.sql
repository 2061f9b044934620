CREATE TABLE subscribers (
    id bigint PRIMARY KEY,
    months integer NOT NULL,
    plan text NOT NULL,
    last_message text,
    -- NULL while it is not known yet.
    churned boolean
);

-- Made-up rows: new subscribers on the basic plan leave, and so do those who ask how to cancel.
INSERT INTO subscribers
SELECT id, months, plan, message, CASE WHEN id <= 600 THEN (plan = 'basic' AND months < 12) OR message ~ 'cancel' END
FROM generate_series(1, 640) id, LATERAL (
    SELECT id * 7 % 48 AS months, (ARRAY['basic', 'pro', 'team', 'basic', 'pro'])[1 + id % 5] AS plan,
           (ARRAY['Thanks for the quick help', 'Where is my invoice', 'How do I cancel', 'Please add a seat',
                  'The export is slow', 'I forgot my password', 'Great new release'])[1 + id % 7] || ', ticket ' || id AS message
) made_up;
