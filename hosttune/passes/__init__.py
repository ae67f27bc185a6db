"""A pass from end to end: it gathers the inputs, asks the policy, and runs the engine."""
