"""`hosttune measure`: what each lane and tenant uses over a window, and what that suggests."""
