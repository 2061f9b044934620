CREATE TABLE subscribers (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    plan text NOT NULL,
    is_active boolean NOT NULL DEFAULT true
);

INSERT INTO subscribers (plan, is_active) VALUES ('free', true), ('team', true), ('team', false);
