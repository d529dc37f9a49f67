"""The OpenAI-compatible front: a process beside Triton that speaks OpenAI's API.

It is shipped to servers that lack tritonup and may have Python 3.10. So it imports only what
`shipping.py` lists.
"""
