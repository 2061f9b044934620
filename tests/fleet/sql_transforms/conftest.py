import pytest

from tests.fleet.sql_transforms.sales import Sales


@pytest.fixture
def sales(fleet):
    return lambda *arguments, **members: Sales(fleet, *arguments, **members)
