MODEL: openai/gpt-4.1-mini
