"""Numbers as people read them."""

from decimal import Decimal, InvalidOperation

_SUFFIXES = [(10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "k")]
_LARGEST_IN_FULL, _SMALLEST_IN_FULL = 10**21, 1e-6


def parsed(text: str | None) -> Decimal | None:
    """Return the number that a text spells, unless it is none or is too large to calculate with."""
    try:
        number = Decimal(text or "")
    except InvalidOperation:
        return None
    return number if number.is_finite() and abs(number.adjusted()) < 300 else None


def readable(value: str | float | Decimal | None) -> str:
    """Group the thousands, and keep two decimals, or four significant digits of a number below 1."""
    if value is None:
        return "—"
    number = parsed(str(value))
    if number is None:
        return str(value)
    if number and not _SMALLEST_IN_FULL <= abs(number) < _LARGEST_IN_FULL:
        return f"{float(number):.4g}"
    if number == number.to_integral_value():
        return f"{number:,.0f}"
    if abs(number) >= 1:
        return f"{number:,.2f}"
    return f"{Decimal(f'{number:.4g}').normalize():f}"


def compact(value: float) -> str:
    """Shorten a number for an axis, as in 2.5M."""
    for size, suffix in _SUFFIXES:
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def estimated(value: float) -> str:
    """Keep two significant digits, since a sample supports no more."""
    return readable(float(f"{value:.2g}"))


def percent(share: float | None) -> str:
    if share is None:
        return "—"
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"
