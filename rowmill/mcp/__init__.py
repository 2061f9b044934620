"""Operations as tools for an assistant."""
