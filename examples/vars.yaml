MODEL: openai/gpt-6-luna
RECIPIENT: ops@example.org
PRICE_LIST: https://supplier.example.org/prices.csv
EMBEDDING_MODEL: openai/text-embedding-3-small
