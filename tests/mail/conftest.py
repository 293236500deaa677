from uuid import uuid4

import pytest

from tests.support.mail_server import DOMAIN, mail_server


@pytest.fixture(scope="module")
def server():
    with mail_server() as started:
        yield started


@pytest.fixture
def account():
    return f"b{uuid4().hex[:6]}@{DOMAIN}"


@pytest.fixture
def person():
    return f"p{uuid4().hex[:6]}@people.example"
