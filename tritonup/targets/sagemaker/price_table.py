"""SageMaker's prices for an hour in US East, for when AWS cannot be asked."""

_SIZES = ("xlarge", "2xlarge", "4xlarge", "8xlarge", "12xlarge", "16xlarge")
_FAMILIES = {
    "g4dn": (0.736, 0.94, 1.505, 2.72, 4.89, 5.44),
    "g5": (1.408, 1.515, 2.03, 3.06, 7.09, 5.12),
    "g6": (1.127, 1.222, 1.654, 2.518, 5.752, 4.246),
}
US_EAST = {
    f"ml.{family}.{size}": usd
    for family, prices in _FAMILIES.items()
    for size, usd in zip(_SIZES, prices, strict=True)
}
# Rounded to cents, so they serve to compare sizes, and the guard does not meter with them.
ROUGHLY = {"ml.g6e.xlarge": 2.61, "ml.g6e.12xlarge": 13.12, "ml.g6e.48xlarge": 37.66}
