-- One condition a line. Each must give the same on every row as written and as compiled.
body IS NOT NULL
body <> ''
body != 'a' AND n > 1 OR flag
NOT flag
NOT flag IS NULL
flag IS NOT TRUE
flag IS NOT UNKNOWN
n IS NOT NULL = flag
n IS NOT NULL IS NOT NULL
body NOTNULL
body ISNULL
n IS DISTINCT FROM 1
n NOT IN (1, 2)
n NOT IN (1, 2) IS NULL
n NOT BETWEEN 1 AND 2 IS NOT FALSE
n BETWEEN SYMMETRIC 7 AND 2
n NOT BETWEEN SYMMETRIC 7 AND 2
(n, flag) IS NOT NULL
ROW(n, body) IS NOT NULL
(n, id) > (1, 1)
n / 2 = 3
n % 2 = 1
n ^ 2 > 10
-n ^ 2 > 0
2 ^ n ^ 2 > 100
n # 1 = 0
n & 1 = 1
n << 1 > 3
|/ abs(n) > 2
@ n = 3
div(n, 2) = 3
mod(n + 1, 2) = 0
10 * mod(n, 4) = 30
log(price) > 1
log(2, price) > 3
round(price, 1) = 10.3
round(price / 3) = 3
trunc(price) = 10
price > 1e1
greatest(n, 2) = 2
coalesce(n, 0) = 0
nullif(n, 1) IS NULL
CASE WHEN flag THEN n > 0 ELSE body = '' END
body LIKE '%50\%%'
body LIKE '%50!%%' ESCAPE '!'
body NOT LIKE '%50!%%' ESCAPE '!'
body ILIKE '%refund%'
body NOT ILIKE '%refund%'
body ILIKE ANY (ARRAY['%refund%', 'it%'])
body NOT ILIKE ALL (ARRAY['%refund%', 'it%'])
body NOT LIKE ANY (ARRAY['%Refund%', 'it%'])
body ~~ 'it%'
body !~~* 'IT%'
body SIMILAR TO '%(Refund|it)%'
body NOT SIMILAR TO '%(Refund|it)%'
body ~ '\d+'
body ~* '^refund'
body !~ '\d'
body !~* '^refund'
body ^@ 'it'
body || 'x' ~ 'sx$'
regexp_like(body, '^refund', 'i')
regexp_replace(body, '[a-z]', '', 'g') = 'R 50% '
regexp_match(body, '\d+') IS NOT NULL
substring(body from '\d+') = '50'
substring(body from 1 for 2) = 'it'
substr(body, 2) LIKE 'e%'
position('f' in body) = 3
strpos(body, 'f') = 3
starts_with(body, 'it')
left(body, -1) = 'it'''
split_part(body, ' ', 2) = '50%'
trim(both 'R' from body) LIKE 'e%'
btrim(body, 'R') LIKE 'e%'
ltrim(body, 'R') LIKE 'e%'
length(body) > 4
char_length(body) <> octet_length(body)
initcap(body) = body
concat(body, n) = ''
concat_ws('-', body, n) = ''
format('%s!', n) = '1!'
md5(body) < '8'
body = E'a\nb\\c'
body = E'it\'s'
body LIKE E'%\\\\%'
body ~ E'\\d'
body = E'\x69t\047s'
body = E'caf\u00e9'
body = U&'caf\00e9'
body = 'it''s'
body = $$it's$$
body = $q$it's$q$
body LIKE $$%\\%$$
body COLLATE "C" < 'a'
to_tsvector('english', body) @@ to_tsquery('english', 'refunds')
to_tsvector('english', body) @@ 'refund'::tsquery
doc ->> 'kind' = 'bug'
doc -> 'a' ->> 'b' = '1'
doc -> 'list' -> 0 = '1'
doc -> 'list' ->> -1 = '2'
doc ->> '0' = 'zero'
doc ->> 'a.b' = 'dotted'
doc ->> 'it''s' = 'quoted'
doc ->> 'two words' = 'spaced'
doc ->> '$.kind' IS NULL
doc ->> body IS NULL
doc -> 'list' ->> n = '2'
doc #> '{a,b}' = '1'
doc #>> '{a,b}' = '1'
doc #>> ARRAY['a', 'b'] = '1'
(doc ->> 'n')::int > 1
doc['a']['b'] = '1'
doc['list'][0] = '1'
doc ? 'kind'
doc ?| ARRAY['kind', 'x']
doc ?& ARRAY['kind', 'a']
doc @> '{"kind": "bug"}'
'{"kind": "bug"}' <@ doc
doc @? '$.list[*] ? (@ > 1)'
doc @@ '$.n > 1'
doc - 'kind' = doc
doc #- '{a,b}' = doc
jsonb_typeof(doc -> 'list') = 'array'
jsonb_array_length(doc -> 'list') = 2
jsonb_exists(doc, 'kind')
jsonb_extract_path_text(doc, 'a', 'b') = '1'
json_extract_path_text(doc::json, 'a', 'b') = '1'
json_extract_path_text(doc::json, '0') = 'zero'
jsonb_path_exists(doc, '$.a')
'a' = ANY(tags)
'a' <> ALL(tags)
n = ANY('{1,7}'::int[])
tags && ARRAY['a', 'z']
tags @> '{a,b}'
tags[1] = 'a'
tags[n] = 'a'
tags[1:2] = '{a,b}'
tags[2:] = '{b}'
cardinality(tags) = 0
array_length(tags, 1) IS NULL
array_position(tags, 'b') = 2
array_to_string(tags, ',') = 'a,b'
string_to_array(body, ' ') @> ARRAY['50%']
tags || 'c'::text = '{c}'
at >= '2024-06-01'
at > DATE '2024-06-01'
at > TIMESTAMP WITH TIME ZONE '2024-06-01 00:00+02'
at::date = '2024-01-31'
date(at) = '2024-01-31'
at + INTERVAL '1 month' < '2024-03-01'
at + INTERVAL '1 day 2 hours' > '2024-02-02'
at + INTERVAL '1' DAY > '2024-02-02'
at + INTERVAL '1-6' YEAR TO MONTH > '2025-09-01'
at + '90 minutes'::interval > '2024-02-01'
at + n * INTERVAL '1 day' > '2024-06-20'
at + INTERVAL '1.5 h' > '2024-02-01'
at + INTERVAL '2 mons' > '2024-04-01'
at + INTERVAL '45 m' < '2024-02-02'
at + INTERVAL 'P1D' > '2024-02-02'
at - '2024-01-01' > INTERVAL '100 days'
at + make_interval(days => n) > '2024-06-20'
(at AT TIME ZONE 'Asia/Tokyo')::date = '2024-02-01'
extract(dow FROM at) = 3
extract(epoch FROM at) > 1710000000
date_part('month', at) = 1
date_trunc('month', at) = '2024-01-01'
date_trunc('day', at, 'Asia/Tokyo') = '2024-01-31 15:00'
to_char(at, 'YYYY-MM') = '2024-01'
to_char(at, 'Dy') = 'Wed'
to_char(at, 'FMMonth') = 'January'
to_char(at, 'yyyy "dd" mm') = '2024 dd 01'
to_char(at, 'HH12 am') = '11 pm'
to_char(price, '99D9') LIKE '%10.3'
at > to_date('01 03 2024', 'DD MM YYYY')
at > to_timestamp(1710000000)
(at, at) OVERLAPS ('2024-01-01', '2024-03-01')
at <@ tstzrange('2024-01-01', '2024-03-01')
price::int = 10
price::real > 10
price::float > 10
price::float(2) > 10
price::numeric(4, 1) = 10.3
body::char = 'i'
body::"char" = 'i'
body::varchar(2) = 'it'
CAST(n AS text) = '7'
n::bit(3) = B'111'
n::boolean
address << '10.0.0.0/8'
"Mixed Case" = 1
BODY = ''
things.n = 1
public.things.n = 1
(pair).x = 1
pair IS NOT NULL
n OPERATOR(pg_catalog.>) 1
pg_catalog.length(body) > 4
is_odd(n)
public.is_odd(n)
n > 1 -- a comment
n /* inline */ > 1;
text = 'a'
date > '2024-03-01'
"user" = 'ann'
true
body = 'today' OR body LIKE '% now'
urgency = 'now'
"isEven"(n)
