"""Many calls: an index of their diagnoses, and a summary of the incident in them."""
