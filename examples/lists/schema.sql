CREATE TABLE hotel_reviews (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    body text NOT NULL
);

INSERT INTO hotel_reviews (body) VALUES
    ('The room was dirty, and the street was so loud that we hardly slept.'),
    ('Lovely staff and a fine breakfast. We will be back.'),
    ('Too expensive for what you get, and the receptionist was rude.');
