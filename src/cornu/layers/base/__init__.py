"""`Layer`, and the parts that built-in layers share."""
