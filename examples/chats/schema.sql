CREATE TABLE messages (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    chat_id text NOT NULL,
    kind text NOT NULL DEFAULT 'message',
    speaker text,
    body text,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON messages (chat_id);

INSERT INTO messages (chat_id, kind, speaker, body) VALUES
    ('a', 'message', 'customer', 'My parcel has not moved for a week.'),
    ('a', 'message', 'agent', 'It was lost at the depot. I have sent a new one by express.'),
    ('a', 'end', NULL, NULL),
    ('b', 'message', 'customer', 'Can I change the address of order 1042?');
