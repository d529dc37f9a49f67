"""The account's bill, as every Budget shows it. moto's Budgets always say zero."""

from moto.budgets.models import Budget

_DESCRIBE = Budget.to_dict


def set_bill(monkeypatch, usd):
    spend = {"CalculatedSpend": {"ActualSpend": {"Amount": str(usd), "Unit": "USD"}}}
    monkeypatch.setattr(Budget, "to_dict", lambda budget: _DESCRIBE(budget) | spend)
