-- The image runs this with psql when its volume is new. The role reads nothing until it is granted a table.
\getenv password GRAFANA_DATABASE_PASSWORD
CREATE ROLE grafana LOGIN CONNECTION LIMIT 5 PASSWORD :'password';
ALTER ROLE grafana SET statement_timeout = '30s';
