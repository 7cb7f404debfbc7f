"""Tables and answers drawn from a diagnosis."""
