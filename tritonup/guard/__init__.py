"""The cost guard: a deployment deletes itself before it overspends.

The modules that `bundle` packs run on a host and in Lambda. They keep to Python 3.10 and
the standard library, with boto3 in Lambda. Times are seconds since the epoch.
"""
