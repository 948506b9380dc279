"""Which runs are needed, in what order and at what rate. Nothing here touches a file."""
