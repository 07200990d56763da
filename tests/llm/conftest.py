import pytest

from tests.llm.providers import APIS


@pytest.fixture(params=APIS)
def api(request):
    return APIS[request.param]
