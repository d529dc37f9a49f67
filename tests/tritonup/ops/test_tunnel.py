import pytest

from tritonup.ops.tunnel_http import from_a_web_page


@pytest.mark.parametrize(
    "host", ["localhost:8000", "LOCALHOST", "127.0.0.1:8000", "[::1]:8000", "0.0.0.0:8000"]
)
def test_a_program_or_the_address_bar_may_call(host):
    assert not from_a_web_page({"Host": host})
    assert not from_a_web_page({"Host": host, "Sec-Fetch-Site": "none"})


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "localhost.page.test:8000"},
        {"Host": "[::1"},
        {"Host": ""},
    ],
)
def test_a_page_may_not(headers):
    assert from_a_web_page({"Host": "localhost:8000"} | headers)
