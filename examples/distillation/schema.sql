CREATE TABLE customer_requests (id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY, body text NOT NULL);

INSERT INTO customer_requests (body)
SELECT concat_ws(' ', greeting, matter, 'My customer number is', 1000 + row_number() OVER ())
FROM generate_series(1, 125),
     unnest(ARRAY['Hello.', 'Good morning.', 'Dear team,']) AS greeting,
     unnest(ARRAY[
         'I was charged twice.', 'Please send me a copy of the invoice.',
         'The app crashes when I open it.', 'Every export fails with an error.',
         'I have forgotten my password.', 'How do I change my username?',
         'My parcel has not arrived.', 'The courier went to the wrong address.'
     ]) AS matter;
