"""What moto lacks of Budgets: a budget's tags, its subscribers, and updates."""

from moto.budgets.models import budgets_backends

from tests.rig.aws.iam import ACCOUNT, Failure


class Budgets:
    """Methods named like operations answer them. Returning None leaves a call to moto."""

    def __init__(self):
        self._tags = {}  # By the budget's name.

    def alerts(self, name):
        """Each notification of a budget, with its subscribers."""
        return [(one.details, one.subscribers) for one in _budget(name).notifications]

    def CreateBudget(self, call, arguments):
        self._tags[arguments["Budget"]["BudgetName"]] = arguments.get("ResourceTags", [])

    def UpdateBudget(self, call, arguments):
        _budget(arguments["NewBudget"]["BudgetName"]).budget |= arguments["NewBudget"]
        return {}

    def DescribeSubscribersForNotification(self, call, arguments):
        wanted = arguments["Notification"].items()
        for notification, subscribers in self.alerts(arguments["BudgetName"]):
            if notification.items() <= wanted:
                return {"Subscribers": subscribers}
        raise Failure("NotFoundException", "The notification does not exist.")

    def ListTagsForResource(self, call, arguments):
        name = arguments["ResourceARN"].partition(":budget/")[2]
        _budget(name)
        return {"ResourceTags": self._tags[name]}


def _budget(name):
    if found := budgets_backends[ACCOUNT]["aws"].budgets[ACCOUNT].get(name):
        return found
    raise Failure("NotFoundException", f"Unable to get budget: {name} - the budget doesn't exist.")
