"""A PyTriton script, deployed as a release."""
