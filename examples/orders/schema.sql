CREATE TABLE orders (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    created_at timestamptz NOT NULL DEFAULT now(),
    country text NOT NULL,
    amount numeric(10, 2) NOT NULL
);
CREATE INDEX ON orders (created_at);

INSERT INTO orders (created_at, country, amount) VALUES
    (now() - interval '1 day', 'DE', 1250.00),
    (now() - interval '1 day', 'FR', 39.90),
    (now(), 'DE', 84.50);
