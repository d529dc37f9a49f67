"""The cost guard: a deployment deletes itself before it overspends.

The modules that `bundle` names run on the droplet and in Lambda. They keep to Python 3.10 and
the standard library, with boto3 in Lambda. Times are seconds since the epoch.
"""
