"""A campaign: check what can be checked, make the missing runs, and package them."""
