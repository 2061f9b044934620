CREATE TABLE mails (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    headers jsonb NOT NULL,
    body text NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now()
);

CREATE TYPE currency AS ENUM ('EUR', 'GBP', 'USD');
CREATE TABLE invoices (
    mail_id bigint PRIMARY KEY REFERENCES mails ON DELETE CASCADE,
    reference text,
    total numeric(12, 2),
    currency currency,
    due_on date
);
COMMENT ON COLUMN invoices.reference IS 'The invoice number';
COMMENT ON COLUMN invoices.total IS 'The amount to pay, with tax';
COMMENT ON COLUMN invoices.currency IS 'The currency of the total';
COMMENT ON COLUMN invoices.due_on IS 'The last day for payment, if one is given';

INSERT INTO mails (headers, body) VALUES
    ('{"from": "billing@paper.example", "subject": "Invoice p-2291"}', 'Please pay EUR 1,240.50 by 31 March 2026.'),
    ('{"from": "ada@hosting.example", "subject": "Your invoice H77"}', 'This month comes to $89, tax included.'),
    ('{"from": "sam@team.example", "subject": "Lunch?"}', 'Noodles at one?');
