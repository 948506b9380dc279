"""Makes the runs that the store lacks, watches them and judges them."""
