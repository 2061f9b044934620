CREATE TABLE blog_comments (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    body text NOT NULL,
    is_spam boolean,
    characters integer
);

INSERT INTO blog_comments (body) VALUES
    ('Thanks, the second example cleared it up for me.'),
    ('CHEAP WATCHES, click my profile!!!');
