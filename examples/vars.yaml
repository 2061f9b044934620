MODEL: openai/gpt-4.1-mini
RECIPIENT: ops@example.org
PRICE_LIST: https://supplier.example.org/prices.csv
