from contextlib import aclosing

import pytest

from batonpass.admission.limiter import Limiter
from batonpass.settings import Limits


@pytest.fixture
def worker(settings, database):
    def limiter(**limits):
        return aclosing(Limiter(settings.model_copy(update={"limits": {"p": Limits(**limits)}}), database, leases=True))

    return limiter
