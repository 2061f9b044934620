CREATE TABLE articles (id bigint PRIMARY KEY, language text NOT NULL DEFAULT 'en', title text NOT NULL, body text NOT NULL);

INSERT INTO articles (id, title, body) VALUES
    (1, 'Lost cards', E'Freeze the card in the app as soon as you miss it.\n\nA new card arrives within five days.'),
    (2, 'Refunds', E'A shop sends a refund to the card that paid.\n\nIt can take ten days to appear.'),
    (3, 'Signing in', 'If you have forgotten your password, ask for a link on the sign-in page.');
