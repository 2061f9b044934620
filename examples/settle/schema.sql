CREATE TABLE drafts (id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY, body text NOT NULL);

INSERT INTO drafts (body) VALUES ('We are moving the office to the second floor on Monday. Please pack your desk.');
