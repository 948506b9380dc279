"""A whole round against test servers: rehearsed in the tests, and at full length by hand."""
