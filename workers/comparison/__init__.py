"""The spec's precision rules, and the comparison of outputs under them."""
