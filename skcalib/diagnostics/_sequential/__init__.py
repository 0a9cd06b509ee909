"""The steps of `check`: the looks, and the test that they share."""
