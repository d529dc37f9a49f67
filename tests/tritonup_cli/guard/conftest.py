from tests.tritonup.guard.support import api, webhook

__all__ = ["api", "webhook"]
