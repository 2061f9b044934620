"""Checking that a plan's model has a price wherever a limit is set in dollars."""

from collections.abc import Mapping
from typing import Any

from registry.errors import RowmillError
from registry.plans.plan import Plan
from registry.providers import price_list
from registry.providers.pricing import Pricing, price_of
from registry.settings.model import Settings


def pricing_for(settings: Settings, plan: Plan, form: Mapping[str, Any] | None = None) -> Pricing:
    """Return the prices of the plan's model. Raises RowmillError if it has none and a budget counts dollars."""
    require_price(settings, plan)
    return Pricing(settings.provider(plan.per_row.provider), plan.per_row.model, form)


def require_price(settings: Settings, plan: Plan) -> None:
    """Raise RowmillError if a budget counts dollars and the plan's model has no price."""
    provider = settings.provider(plan.per_row.provider)
    counts_money = provider.budget.counts_money or settings.budget_of(plan.budget).counts_money
    if counts_money and not price_of(provider, plan.per_row.model):
        raise RowmillError(f"a budget in dollars needs {missing_price(settings, plan)}")


def require_dollars(settings: Settings, plan: Plan) -> None:
    """Raise RowmillError if the plan's model has no price, without which `--max-usd` cannot be enforced."""
    if plan.per_row.is_local:
        return
    for asked in plan.for_each_model:
        if not price_of(settings.provider(asked.per_row.provider), asked.per_row.model):
            raise RowmillError(f"--max-usd needs {missing_price(settings, asked)}")


def missing_price(settings: Settings, plan: Plan) -> str:
    """Return the end of a message that names the missing price and says where to set it."""
    name, model = plan.per_row.provider, plan.per_row.model
    message = (
        f'the price of {name}/{model}; add input and output under [providers.{name}.prices."{model}"] in rowmill.toml'
    )
    if price_list.seller_of(settings.provider(name)) or not (seller := price_list.likely_seller(name, model)):
        return message
    return f'{message}, or prices_from = "{seller}" under [providers.{name}] if its address bills at those list prices'
