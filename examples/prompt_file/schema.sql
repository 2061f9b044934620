CREATE TABLE inquiries (id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY, body text NOT NULL);

INSERT INTO inquiries (body) VALUES ('I was charged twice in March.'), ('Do you offer a discount for schools?');
