import pytest

from provisioning import credentials
from tritonup.errors import SettingsError
from tritonup.settings.parse import parse_settings

ROOT = credentials.new_authority()
PUBLIC = {"target": "ssh", "host": "gpu", "certificate": "public", "domain": "llm.acme.io"}
OTHER = {"acmeDirectory": "https://ca.internal/dir", "acmeRoot": ROOT.certificate}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"domain": None}, "needs a `domain`"),
        ({"certificate": None}, "`domain` is only for a public certificate"),
        ({"certificate": "true"}, "'private' or 'public'"),
        ({"domain": "gpu.local"}, "reserved or private name"),
        ({"domain": "llm.example.com"}, "reserved or private name"),
        ({"domain": "bücher.de"}, "xn--"),
        *(
            ({"domain": name}, "one whole name")
            for name in (
                *("https://a.io", "a.io:8000", "*.a.io", "203.0.113.7", "gpu", "a.io b.io"),
                *('a.io"; include', "-a.io", "a.io\nb.io", f"{'a' * 60}." * 5 + "io"),
            )
        ),
        ({"acmeDirectory": OTHER["acmeDirectory"]}, "need each other"),
        (OTHER | {"acmeDirectory": "http://ca.internal/dir"}, "https URL"),
        (OTHER | {"acmeRoot": "root.pem"}, "PEM text, not its path"),
        (OTHER | {"acmeRoot": ROOT.certificate.replace("MII", "AAA")}, "PEM text"),
    ],
)
def test_what_cannot_get_a_certificate_is_refused_with_the_settings(changes, message):
    with pytest.raises(SettingsError, match=message):
        parse_settings(PUBLIC | changes)


def test_a_name_and_a_root_are_read_however_they_were_pasted():
    pasted = f"\ufeffOur root\n{ROOT.certificate}{ROOT.private_key}".replace("\n", "\r\n")
    settings = parse_settings(PUBLIC | OTHER | {"domain": " GPU.Internal. ", "acmeRoot": pasted})
    assert (settings.domain, settings.acme_root) == ("gpu.internal", ROOT.certificate)
