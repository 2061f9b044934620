CREATE TABLE leads (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email text NOT NULL,
    seats integer,
    budget numeric(12, 2)
);

INSERT INTO leads (email, seats, budget) VALUES
    ('buyer@example.org', 120, 25000),
    ('someone@gmail.com', 1, NULL),
    ('team@example.com', NULL, 800),
    ('not an address', 5, NULL);
