"""Scoring sales leads."""

from decimal import Decimal

FREE_MAIL = {"gmail.com", "outlook.com", "yahoo.com"}


def score(email: str, seats: int | None, budget: Decimal | None) -> dict[str, object]:
    _, at, domain = email.lower().rpartition("@")
    if not at:
        raise ValueError("the email address has no @")
    points = (0 if domain in FREE_MAIL else 30) + min(seats or 0, 40) + (30 if (budget or 0) >= 10_000 else 0)
    return {"domain": domain, "score": points, "tier": "hot" if points >= 70 else "warm" if points >= 30 else "cold"}
