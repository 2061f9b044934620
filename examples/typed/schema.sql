CREATE TABLE visits (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    visited_at timestamptz NOT NULL DEFAULT now(),
    page text NOT NULL
);

INSERT INTO visits (visited_at, page) VALUES (now() - interval '8 days', '/'), (now(), '/'), (now(), '/prices');
