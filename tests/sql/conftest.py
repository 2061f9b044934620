import pytest

from tests.sql.sales import Sales


@pytest.fixture
def sales(fleet):
    return lambda *arguments, **members: Sales(fleet, *arguments, **members)
