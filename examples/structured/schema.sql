CREATE TABLE job_ads (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    body text NOT NULL
);

INSERT INTO job_ads (body) VALUES
    ('Senior backend engineer, remote. Five years of Python and two of PostgreSQL. EUR 80,000 to 95,000.'),
    ('Our bakery in Leeds wants an apprentice. No experience needed.'),
    ('Data analyst, two days a week in our Berlin office. You know SQL. Up to EUR 60,000.');
