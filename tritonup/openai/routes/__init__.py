"""One module for each route, whose `answer` takes a `Call`."""
