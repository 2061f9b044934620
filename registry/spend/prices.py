"""Checking that a plan's model has a price wherever a limit is set in dollars."""

from registry.errors import RowmillError
from registry.plans.plan import Plan
from registry.providers.pricing import Pricing
from registry.settings.model import Settings


def pricing_for(settings: Settings, plan: Plan) -> Pricing:
    """Return the prices of the plan's model. Raises RowmillError if it has none and a budget counts dollars."""
    provider, model = settings.provider(plan.per_row.provider), plan.per_row.model
    counts_money = provider.budget.counts_money or settings.budget_of(plan.budget).counts_money
    if counts_money and model not in provider.prices:
        raise RowmillError(f"a budget in dollars needs {missing_price(plan)}")
    return Pricing(provider, model)


def require_dollars(settings: Settings, plan: Plan) -> None:
    """Raise RowmillError if the plan's model has no price, without which `--max-usd` cannot be enforced."""
    if plan.per_row.is_local:
        raise RowmillError("--max-usd is for a provider's model, and this pipeline runs on the workers")
    if plan.per_row.model not in settings.provider(plan.per_row.provider).prices:
        raise RowmillError(f"--max-usd needs {missing_price(plan)}")


def missing_price(plan: Plan) -> str:
    """Return the end of a message that names the missing price and says where to set it."""
    name, model = plan.per_row.provider, plan.per_row.model
    return (
        f'the price of {name}/{model}; add input and output under [providers.{name}.prices."{model}"] in rowmill.toml'
    )
