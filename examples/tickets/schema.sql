CREATE TABLE tickets (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    subject text NOT NULL,
    body text,
    created_at timestamptz NOT NULL DEFAULT now()
);

INSERT INTO tickets (subject, body) VALUES
    ('Charged twice', 'My card was charged twice for March. Please refund one of the payments today.'),
    ('Export', 'The new CSV export is great. Could it include the tags too?'),
    ('Cannot sign in', 'Since this morning nobody on our team can sign in, and we have a launch at noon.'),
    ('(empty)', NULL);
