CREATE TABLE departments (
    id integer PRIMARY KEY,
    name text NOT NULL
);

CREATE TABLE articles (
    id bigint PRIMARY KEY,
    name text NOT NULL,
    stock integer NOT NULL DEFAULT 0,
    department_id integer REFERENCES departments
);
CREATE INDEX ON articles (department_id);

CREATE TABLE questions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    article_id bigint REFERENCES articles,
    body text NOT NULL
);
CREATE INDEX ON questions (article_id);

INSERT INTO departments VALUES (1, 'Kitchen'), (2, 'Garden');
INSERT INTO articles VALUES (1, 'Cast iron pan', 12, 1), (2, 'Hedge trimmer', 3, 2);
INSERT INTO questions (article_id, body) VALUES
    (1, 'Can it go in the dishwasher?'),
    (1, 'Mine arrived cracked. How do I send it back?'),
    (2, 'It sparks when I switch it on. Is that normal?'),
    (NULL, 'Do you ship to Norway?');
