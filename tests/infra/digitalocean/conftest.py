from tests.infra.digitalocean.support import api  # noqa: F401
