"""What is inferred about draws: their precision, repeats, order and dependence."""
