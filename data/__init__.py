"""Files and data sets to Questions, with overlap and splits. Nothing here loads torch."""
