"""Step 3: turn the features into statistics, and those into one p-value.

Each statistic is a sum over simulations of one feature of the truth. Its weights say
how likely a fault is to show there first; they affect power, never the error rate.
"""
