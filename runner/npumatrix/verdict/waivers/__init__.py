"""Known problems: the waivers file, what it covers, and drafting its entries."""
