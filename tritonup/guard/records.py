"""A ledger's numbers as text that fits either cloud's tags: `v1:r3:s1766640000:h760000:…`.

After the version come fields, each a key and a whole number. Money is in millionths of a dollar.
Deployed guards read this for ever, so a key never changes its meaning. A reader skips the keys
that it does not know, and any other change needs a new version.
"""

import re
from collections.abc import Mapping

from tritonup.guard.errors import LedgerError
from tritonup.guard.ledger import Allowance, Identity, Ledger, Limits, Meter

VERSION = "v1"
_FIELD = re.compile(r"([a-z]+)([0-9]{1,18})")

Fields = Mapping[str, int | None]


def meter_fields(meter: Meter) -> Fields:
    return {
        "a": micro(meter.accrued_usd),
        "h": micro(meter.hourly_usd),
        "t": meter.since,
        "o": micro(meter.earlier_usd) or None,
    }


def terms_fields(ledger: Ledger) -> Fields:
    """All but the meter."""
    limits, configured = ledger.limits, ledger.configured
    return {
        "r": ledger.revision,
        "s": ledger.started,
        "d": ledger.deadline,
        "b": micro(limits.budget_usd),
        "i": limits.idle_timeout,
        "m": micro(limits.monthly_limit_usd),
        "p": micro(ledger.peak_hourly_usd),
        "g": ledger.margin,
        "xd": configured.ttl,
        "xb": micro(configured.budget_usd),
        "xi": configured.idle_timeout,
        "xm": micro(configured.monthly_limit_usd),
        "j": 1 if ledger.leased else None,
        **(_allowance_fields(ledger.allowance) if ledger.allowance else {}),
    }


def write(fields: Fields) -> str:
    return ":".join([VERSION, *(f"{key}{n}" for key, n in fields.items() if n is not None)])


def read(text: str) -> dict[str, int]:
    version, *parts = text.split(":")
    if version != VERSION and re.fullmatch("v[0-9]+", version):
        raise LedgerError("A newer tritonup wrote the deployment's limits. Upgrade this one.")
    matches = [match for part in parts if (match := _FIELD.fullmatch(part))]
    fields = {match[1]: int(match[2]) for match in matches}
    if version != VERSION or len(fields) != len(parts):
        raise _damaged()
    return fields


def ledger_from(identity: Identity, fields: Mapping[str, int]) -> Ledger:
    if not fields.keys() >= set("rspgaht"):
        raise _damaged()

    def dollars(key: str) -> float | None:
        return fields[key] / 1e6 if key in fields else None

    ttl = fields["d"] - fields["s"] if "d" in fields else None
    return Ledger(
        identity=identity,
        started=fields["s"],
        meter=Meter(fields["a"] / 1e6, fields["h"] / 1e6, fields["t"], dollars("o") or 0.0),
        limits=Limits(dollars("b"), ttl, fields.get("i"), dollars("m")),
        configured=Limits(dollars("xb"), fields.get("xd"), fields.get("xi"), dollars("xm")),
        peak_hourly_usd=fields["p"] / 1e6,
        margin=fields["g"],
        revision=fields["r"],
        allowance=_allowance_from(fields) if "k" in fields else None,
        leased="j" in fields,
    )


def micro(usd: float | None) -> int | None:
    return None if usd is None else round(usd * 1e6)


def _allowance_fields(allowance: Allowance) -> Fields:
    """In cents, and without those that equal the budget, since a tag has little room."""
    budget = round(allowance.budget_usd * 100)
    shares = {"ka": round(allowance.usd * 100), "kl": round(allowance.later_usd * 100)}
    return {
        "k": int(allowance.month_id, 16),
        "kb": budget,
        "km": allowance.month,
        **{key: cents for key, cents in shares.items() if cents != budget},
    }


def _allowance_from(fields: Mapping[str, int]) -> Allowance:
    if not fields.keys() >= {"kb", "km"}:
        raise _damaged()
    budget, usd, later = (fields.get(key, fields["kb"]) / 100 for key in ("kb", "ka", "kl"))
    return Allowance(f"{fields['k']:012x}", budget, fields["km"], usd, later)


def _damaged() -> LedgerError:
    return LedgerError(
        "The tags that hold the deployment's limits are damaged. "
        "End it with `tritonup reap --now` or `pulumi destroy`, and deploy again."
    )
