"""One budget for all the clouds of a run."""

import math
import time
from contextlib import contextmanager

BUDGET_USD = 0.95
TTL = "50m"


class Purse:
    def __init__(self):
        self.left_usd = BUDGET_USD

    @contextmanager
    def lend(self):
        """Yields the guard's limits, with all that is left as the budget.

        What was not spent comes back only if the block ends well, with the server confirmed gone.
        """
        lent, self.left_usd, began = self.left_usd, 0, time.time()
        yield {"budgetUsd": f"{lent:.2f}", "ttl": TTL}
        # Only SageMaker has a successor, and `up` refuses it unless an hour fits its budget.
        hours = (time.time() - began) / 3600
        self.left_usd = max(math.floor(lent * (1 - hours) * 100) / 100, 0)
