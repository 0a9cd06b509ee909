"""What is inferred about draws: their repeats, order and dependence."""
